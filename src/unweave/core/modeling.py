"""The base model: a frozen subject, and checkpoints that hold only what was trained around it."""

import copy
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import HfApi
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from unweave.core.cards import RUN_NAME, public_name, write_card
from unweave.core.chat import ChatFormat
from unweave.core.configuration import UnweaveConfig
from unweave.core.files import check_source
from unweave.core.fingerprint import fingerprint, same_weights
from unweave.core.loading import HUB_OPTIONS, SUBJECT_OPTIONS, SubjectLike, cache_folder, load_subject
from unweave.core.probing import probe
from unweave.core.settings import refuse_unknown
from unweave.core.subject import Subject


def _take(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    taken = {name: options.pop(name, None) for name in names}
    return {name: value for name, value in taken.items() if value is not None}


class UnweaveModel(PreTrainedModel):
    """Base of `PCDForConditionalExplanation` and `VPDDecomposition`."""

    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    # What the card says of the method and of its metrics, and code that uses a loaded `model`.
    card_title: str
    card_legend: str
    card_snippet: str
    # What `from_subject` passes to the subject unless the caller says otherwise.
    subject_defaults: dict[str, Any] = {}

    def __init__(
        self, config: UnweaveConfig, subject: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None
    ) -> None:
        super().__init__(config)
        self.subject = Subject(subject)
        probe(self.subject)
        self._fingerprint = fingerprint(subject)
        config.subject_fingerprint = config.subject_fingerprint or self._fingerprint
        self.check_subject(config)
        config.subject_dtype = str(subject.dtype).removeprefix("torch.")
        # accelerate looks for these on the outer model, and then leaves its weights where they are.
        for name in ("hf_device_map", "is_loaded_in_4bit", "is_loaded_in_8bit"):
            if hasattr(subject, name):
                setattr(self, name, getattr(subject, name))
        self.tokenizer = tokenizer
        self._chat = None if tokenizer is None else ChatFormat(tokenizer)
        # The settings and metrics of training, which the card is written from.
        self.run: dict[str, Any] = {}

    @property
    def chat(self) -> ChatFormat:
        if self._chat is None:
            raise ValueError("The subject has no tokenizer. Pass `tokenizer`, or give token ids, not text.")
        return self._chat

    def special_ids(self) -> Tensor:
        """The tokens that statistics leave out."""
        return torch.tensor(sorted(self.chat.special_ids) if self.tokenizer else [], dtype=torch.long)

    @classmethod
    def from_subject(
        cls,
        subject: SubjectLike,
        tokenizer: PreTrainedTokenizerBase | None = None,
        revision: str | None = None,
        **options: Any,
    ) -> Self:
        """Start on `subject`: a Hub id, a folder or a loaded model, which is left unchanged.

        `options` are config fields, and `dtype`, `device_map`, `attn_implementation`, `quantization_config`,
        `trust_remote_code` and Hub options for the subject.
        """
        loading = _take(options, SUBJECT_OPTIONS + HUB_OPTIONS)
        config = cls.config_class(**options)
        if isinstance(subject, str | os.PathLike):
            loading = cls.subject_defaults | loading
        model, tokenizer, config.subject_id, config.subject_revision = load_subject(
            subject, tokenizer, revision or config.subject_revision, **loading
        )
        return cls(config, model, tokenizer).eval()

    @classmethod
    def from_pretrained(
        cls,
        checkpoint: str | os.PathLike[str],
        subject: SubjectLike | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        **options: Any,
    ) -> Self:
        """Load a checkpoint and the subject that it names, or the copy of it given as `subject`."""
        hub, loading = _take(options, HUB_OPTIONS), _take(options, SUBJECT_OPTIONS)
        place = hub | _take(options, ("revision", "subfolder"))
        # The Auto classes and pipelines add these.
        _take(options, ("config", "adapter_kwargs", "name_or_path", "code_revision", "proxies"))
        refuse_unknown(
            (name for name, value in options.items() if value is not None and not name.startswith("_")),
            (*HUB_OPTIONS, *SUBJECT_OPTIONS, "revision", "subfolder", "subject", "tokenizer"),
        )
        check_source(checkpoint)
        saved, _ = cls.config_class.get_config_dict(checkpoint, **place)
        if saved.get("model_type") != cls.config_class.model_type:
            kind = repr(saved["model_type"]) if "model_type" in saved else "no"
            raise ValueError(f"{checkpoint} holds {kind} model, not a {cls.__name__}.")
        config = cls.config_class.from_dict(saved)
        weights = cached_file(checkpoint, SAFE_WEIGHTS_NAME, **place)

        revision = config.subject_revision if subject is None else None
        subject = _locate_subject(config) if subject is None else subject
        if isinstance(subject, str | os.PathLike) and loading.get("dtype", "auto") == "auto":
            loading["dtype"] = config.subject_dtype
        loaded = load_subject(subject, tokenizer, revision, **hub, **loading)
        with torch.random.fork_rng(devices=[]):
            model = cls(config, loaded.model, loaded.tokenizer)
        if loaded.name and (config.subject_id is None or config.subject_revision is None):
            config.subject_id, config.subject_revision = loaded.name, loaded.revision
        model.load_own_weights(weights)
        if run := cached_file(checkpoint, RUN_NAME, _raise_exceptions_for_missing_entries=False, **place):
            model.run = json.loads(Path(run).read_text(encoding="utf-8"))
        return model.eval()

    def check_subject(self, config: UnweaveConfig) -> None:
        if not same_weights(config.subject_fingerprint or "", self._fingerprint):
            raise ValueError(
                f"This checkpoint was trained on different subject weights than those of "
                f"{self.subject.lm.name_or_path!r}. Its subject was {config.subject_id!r}. Give the original, or "
                "a copy of it, as `subject`."
            )

    def own_weights(self) -> dict[str, Tensor]:
        """Every tensor that the method adds to the subject."""
        raise NotImplementedError

    def running(self) -> list[Subject]:
        """Which of the subject and its twin run in training."""
        raise NotImplementedError

    def load_own_weights(self, file: str | os.PathLike[str]) -> None:
        try:
            saved = load_file(file)
        except SafetensorError as error:
            raise ValueError(f"{file} is damaged or cut short: {error}") from error
        own = self.own_weights()
        for name in sorted(own.keys() | saved.keys()):
            found, needed = (tuple(side[name].shape) if name in side else None for side in (saved, own))
            if found != needed:
                raise ValueError(f"{file} does not fit its config: {name} has shape {found}, not {needed}.")
        with torch.no_grad():
            for name, tensor in own.items():
                tensor.copy_(saved[name])

    def save_pretrained(self, save_directory: str | os.PathLike[str], dtype: torch.dtype | str | None = None) -> None:
        """Write the config, the method's own weights and a card. `dtype` stores parameters at that precision."""
        self._write(Path(save_directory), self.config, self.run, dtype)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        dtype: torch.dtype | str | None = None,
        **commit: Any,
    ) -> Any:
        """Upload what `export` writes. `commit` goes to `HfApi.upload_folder`."""
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if commit.get("revision") and not commit["revision"].startswith("refs/"):
            api.create_branch(repo_id, branch=commit["revision"], exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            self.export(folder, repo_id, dtype)
            return api.upload_folder(repo_id=repo_id, folder_path=folder, **commit)

    def export(self, folder: str | os.PathLike[str], repo_id: str, dtype: torch.dtype | str | None = None) -> None:
        """Save for sharing as `repo_id`: local paths are cut to their last part."""
        config, run = copy.deepcopy(self.config), copy.deepcopy(self.run)
        if config.subject_id and (name := public_name(config.subject_id)) != config.subject_id:
            _subject_note(config).write_text(config.subject_id, encoding="utf-8")
            config.subject_id = name
        for stage in run.get("stages", []):
            stage |= {key: public_name(value) for key, value in stage.items() if isinstance(value, str)}
        self._write(Path(folder), config, run, dtype, repo_id)

    def _write(
        self, folder: Path, config: UnweaveConfig, run: dict[str, Any], dtype: Any, repo_id: str | None = None
    ) -> None:
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        tensors = {
            name: (tensor.to(dtype) if isinstance(tensor, nn.Parameter) else tensor).detach().contiguous()
            for name, tensor in self.own_weights().items()
        }
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise FloatingPointError(f"Nothing was saved, because {broken[0]} is not finite.")
        if (existing := folder / "config.json").exists():
            kind = json.loads(existing.read_text(encoding="utf-8")).get("model_type")
            if kind != config.model_type:
                raise FileExistsError(f"{folder} holds another model ({kind}). Save to a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        config.architectures = [type(self).__name__]
        # Files are moved into place when all are whole, so that a full disk spoils no earlier save.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as draft:
            save_file(tensors, Path(draft, SAFE_WEIGHTS_NAME), metadata={"format": "pt"})
            Path(draft, RUN_NAME).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
            shutil.copymode(Path(draft, RUN_NAME), Path(draft, SAFE_WEIGHTS_NAME))  # safetensors makes it private
            write_card(Path(draft), folder, type(self), config, run, repo_id)
            config.save_pretrained(draft)
            for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == "config.json"):
                file.replace(folder / file.name)

    # transformers would otherwise re-initialise or tie weights that are already loaded.
    def _init_weights(self, module: nn.Module) -> None: ...
    def init_weights(self) -> None: ...
    def tie_weights(self, *args: Any, **kwargs: Any) -> None: ...

    # The Trainer's fast path does the checkpointing, because transformers' own is off in eval mode.
    def gradient_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None: ...
    def activation_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None: ...


def _subject_note(config: UnweaveConfig) -> Path:
    """Where this machine remembers the folder of a subject whose path was left out of an upload."""
    return cache_folder("subjects", config.subject_fingerprint) / "path.txt"


def _locate_subject(config: UnweaveConfig) -> str:
    if config.subject_revision and config.subject_id:
        return config.subject_id
    note = _subject_note(config)
    for place in (config.subject_id, note.exists() and note.read_text(encoding="utf-8")):
        if place and Path(place).is_dir():
            return place
    if config.subject_id and not Path(config.subject_id).is_absolute() and "/" in config.subject_id:
        return config.subject_id
    raise FileNotFoundError(
        f"This checkpoint's subject, {config.subject_id or 'a model made in memory'}, is not on the Hub and was "
        "not found here. Give a copy of it as `subject`."
    )
