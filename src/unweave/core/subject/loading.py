"""Loading a subject and its tokenizer from a Hub id, a folder or a model in memory."""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import cached_assets_path, constants
from torch import nn
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file

from unweave.core.reading.files import check_source
from unweave.core.subject.adapters import with_adapter_merged
from unweave.core.subject.revisions import loaded_revision

type SubjectLike = str | os.PathLike[str] | nn.Module

HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")
SUBJECT_OPTIONS = ("dtype", "device_map", "attn_implementation", "quantization_config", "trust_remote_code")

# Up to this many parameters, a subject is held in float32 unless the caller asks for another dtype.
SMALL_SUBJECT = 10**9
# The one kind of saved subject that is not a language model.
TOY_TYPE = "unweave_toy"

# httpcore2 2.19 can't open a connection with a timeout above 2³¹ ms, which is 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2**31 // 1000)


class Loaded(NamedTuple):
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase | None
    name: str | None
    revision: str | None
    stock_tokenizer: str | None = None  # the digest of the tokenizer that comes with `name`


def load_subject(
    subject: SubjectLike, tokenizer: PreTrainedTokenizerBase | None, revision: str | None, **options: Any
) -> Loaded:
    hub = {key: options[key] for key in (*HUB_OPTIONS, "trust_remote_code") if key in options}
    if isinstance(subject, str | os.PathLike):
        name = os.fspath(subject)
        check_source(name)
        options = {"trust_remote_code": False} | options
        saved = _read_config(name, revision, hub)
        auto = AutoModel if saved.get("model_type") == TOY_TYPE else AutoModelForCausalLM
        # Hub kernels for eval mode have no backward pass, and gradients flow through the subject.
        model = auto.from_pretrained(name, revision=revision, use_kernels=False, **options)
        if not {"dtype", "quantization_config"} & set(options) and model.num_parameters() <= SMALL_SUBJECT:
            model = model if getattr(model, "is_quantized", False) else model.to(torch.float32)
    else:
        model, name = subject, getattr(subject, "name_or_path", "")
        if given := [key for key in SUBJECT_OPTIONS if key in options and key not in hub]:
            raise ValueError(f"{given[0]} can't be applied to a subject that is already loaded.")
    model = with_adapter_merged(model)
    if not name:
        return Loaded(model, tokenizer, None, None)

    if Path(name).is_dir():
        name, revision = str(Path(name).resolve()), None
    else:
        in_memory = None if isinstance(subject, str | os.PathLike) else model
        revision = loaded_revision(name, revision, options.get("cache_dir"), in_memory)
    try:
        stock = _stock_tokenizer(name, revision, hub)
    except (OSError, ValueError, ImportError):
        if tokenizer is None:
            raise
        stock = None
    return Loaded(model, stock if tokenizer is None else tokenizer, name, revision, tokenizer_digest(stock))


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase | None) -> str | None:
    """Equal for tokenizers that give the same ids for every text and chat."""
    if tokenizer is None:
        return None
    rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else str(tokenizer.get_vocab())
    rules = rules.split('"added_tokens"', 1)[-1]  # padding and truncation come before that, and each call sets them
    names = json.dumps([tokenizer.chat_template, tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token])
    return hashlib.sha256((rules + names).encode()).hexdigest()


def _stock_tokenizer(name: str, revision: str | None, hub: dict[str, Any]) -> PreTrainedTokenizerBase | None:
    """Given no files, AutoTokenizer makes one with an empty vocabulary. An adapter may rely on its base's."""
    find = functools.partial(cached_file, name, revision=revision, _raise_exceptions_for_missing_entries=False, **hub)
    if find("tokenizer_config.json") or find("tokenizer.json"):
        return AutoTokenizer.from_pretrained(name, revision=revision, **{"trust_remote_code": False} | hub)
    if adapter := find(ADAPTER_CONFIG_NAME):
        base = json.loads(Path(adapter).read_bytes()).get("base_model_name_or_path")
        return _stock_tokenizer(base, None, hub) if base and base != name else None
    return None


def _read_config(name: str, revision: str | None, hub: dict[str, Any]) -> dict[str, Any]:
    try:
        return PreTrainedConfig.get_config_dict(name, revision=revision, **hub)[0]
    except OSError as error:
        raise OSError(
            f"Could not get the model {name!r}. Check its name. If it is gated or private, get access on its Hub page "
            f"and run `hf auth login`. Or give a local copy as `subject`.\n{error}"
        ) from error


def cache_folder(kind: str, *key: Any) -> Path:
    """A folder in the Hugging Face cache that belongs to `key`."""
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return cached_assets_path("unweave", kind, digest)
