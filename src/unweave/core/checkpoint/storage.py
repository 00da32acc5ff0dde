"""The files of a checkpoint: reading them without trusting them, and writing them all or none."""

import contextlib
import dataclasses
import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from unweave.core.checkpoint.configuration import FORMAT_VERSION, UnweaveConfig
from unweave.core.reading.files import check_source
from unweave.core.run import Run
from unweave.core.subject.loading import cache_folder


def saved_config(checkpoint: str | os.PathLike[str], **place: Any) -> dict[str, Any]:
    check_source(checkpoint)
    return PreTrainedConfig.get_config_dict(checkpoint, **place)[0]


def own_fields(config: Any) -> set[str]:
    inherited = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    return {field.name for field in dataclasses.fields(config)} - inherited


def own_config(config_class: Any, saved: dict[str, Any]) -> UnweaveConfig:
    """Only unweave's fields are read. Some of transformers' own name code to fetch."""
    names = own_fields(config_class)
    if saved.get("format_version") == 1:
        saved = config_class.format_1_fields | saved | {"format_version": FORMAT_VERSION}
    try:
        return config_class(**{name: value for name, value in saved.items() if name in names})
    except TypeError as error:
        raise ValueError(f"The checkpoint's config is damaged: {error}") from error


def overrides(config: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """The fields that a caller changed. `AutoModel` puts its keywords in a config, and passes that on."""
    if not isinstance(config, UnweaveConfig):
        return {}
    names = own_fields(config)
    plain = type(config)(**{name: value for name, value in saved.items() if name in names})
    given = ["subject_revision", *(field.name for field in dataclasses.fields(config) if "help" in field.metadata)]
    return {name: getattr(config, name) for name in given if getattr(config, name) != getattr(plain, name)}


def refuse_overrides(config: UnweaveConfig, options: Mapping[str, Any]) -> None:
    for name in own_fields(config) & options.keys():
        if (saved := getattr(config, name)) != options[name]:
            raise ValueError(f"{name} is {saved!r:.80} in the checkpoint, and can't be changed to {options[name]!r}.")


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """As flat files, and without the paths that it was loaded from."""
    tokenizer.save_pretrained(folder, save_jinja_files=False)
    file = folder / "tokenizer_config.json"
    settings = {name: value for name, value in read_json(file).items() if not name.endswith(("_file", "_path"))}
    file.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def saved_tokenizer(checkpoint: str | os.PathLike[str], **place: Any) -> PreTrainedTokenizerBase:
    """The generic class takes tokenizer.json as it is, where a family's own would rebuild its stock rules."""
    return PreTrainedTokenizerFast.from_pretrained(checkpoint, **place)


@contextlib.contextmanager
def _reading(file: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{file} is damaged or cut short: {error}") from error


def read_json(file: str | os.PathLike[str]) -> dict[str, Any]:
    with _reading(file):
        if not isinstance(content := json.loads(Path(file).read_bytes()), dict):
            raise ValueError("it holds no JSON object")
        return content


def stored_numbers(file: str | os.PathLike[str]) -> int:
    with _reading(file), safe_open(file, "pt") as tensors:
        return sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118


@torch.no_grad()
def load_into(own: Mapping[str, Tensor], file: str | os.PathLike[str]) -> torch.dtype:
    """Fill every tensor of `own`, and return the precision at which most of them were stored."""
    with _reading(file):
        saved = load_file(file)
    for name in sorted(own.keys() | saved.keys()):
        given, needed = (tuple(side[name].shape) if name in side else None for side in (saved, own))
        if given != needed:
            raise ValueError(f"{file} does not fit its config: {name} has shape {given}, not {needed}.")
        if not saved[name].isfinite().all():
            raise ValueError(f"{file} is damaged: {name} is not finite.")
    for name, tensor in own.items():
        tensor.copy_(saved[name])
    return max(saved.values(), key=Tensor.numel).dtype


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A folder whose files move into `folder` once all are whole, so that a full disk spoils no earlier save.

    config.json moves last: it marks a run as finished.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as draft:
        try:
            yield Path(draft)
        except SafetensorError as error:
            raise OSError(f"Could not write to {folder}: {error}") from error
        for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == "config.json"):
            file.replace(folder / file.name)


def subject_note(config: UnweaveConfig) -> Path:
    """Where this machine remembers the folder of a subject whose path was left out of an upload."""
    return cache_folder("subjects", config.subject_fingerprint) / "path.txt"


def locate_subject(config: UnweaveConfig) -> str:
    if config.subject_revision and config.subject_id:
        return config.subject_id
    note = subject_note(config)
    for place in (config.subject_id, note.exists() and note.read_text(encoding="utf-8")):
        if place and Path(place).is_dir():
            return place
    if config.subject_id and not Path(config.subject_id).is_absolute() and "/" in config.subject_id:
        return config.subject_id
    raise FileNotFoundError(
        f"This checkpoint's subject, {config.subject_id or 'a model made in memory'}, is not on the Hub and was "
        "not found here. Give a copy of it as `subject`."
    )


def read_run(file: str | os.PathLike[str]) -> Run:
    saved = read_json(file)
    return Run(**{field.name: saved[field.name] for field in dataclasses.fields(Run) if field.name in saved})
