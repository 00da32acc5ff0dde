"""The base model: a frozen subject, and checkpoints that hold only what was trained around it."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from unweave.core.checkpoint import storage
from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.checkpoint.saving import Saving
from unweave.core.checkpoint.units import EXAMPLES_NAME, UNITS_NAME, Units, weights_digest
from unweave.core.data.chat import ChatFormat
from unweave.core.data.meanings import Meanings
from unweave.core.fast.path import FastPath
from unweave.core.run import RUN_NAME, Run
from unweave.core.settings import refuse_unknown
from unweave.core.subject.fingerprint import fingerprint, same_weights
from unweave.core.subject.frozen import Frozen
from unweave.core.subject.language_model import Subject
from unweave.core.subject.loading import HUB_OPTIONS, SUBJECT_OPTIONS, SubjectLike, load_subject
from unweave.core.subject.probing import probe


class Activations(NamedTuple):
    """The units of one site that fire in a batch."""

    indices: Int[Tensor, "firings 3"]  # row, position, unit
    values: Float[Tensor, " firings"]


def _take(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    taken = {name: options.pop(name, None) for name in names}
    return {name: value for name, value in taken.items() if value is not None}


class UnweaveModel(Saving, PreTrainedModel):
    """Base of `PCDForConditionalExplanation` and `VPDDecomposition`."""

    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    recomputes_blocks = False
    # What the card says of the method and of its metrics, and code that uses a loaded `model`.
    card_title: str
    card_legend: str
    card_limits: str
    card_snippet: str
    # The number of units at each site.
    sizes: dict[str, int]
    # What `from_subject` passes to the subject unless the caller says otherwise.
    subject_defaults: dict[str, Any] = {}

    def __init__(
        self,
        config: UnweaveConfig,
        subject: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        stored: int | None = None,
    ) -> None:
        """`stored` is the count of numbers in the checkpoint that is about to be loaded, if one is."""
        super().__init__(config)
        self.subject = self.freeze(subject)
        self._fingerprint = fingerprint(subject)
        self._tensor_names = [name for name, _ in subject.named_parameters()]
        config.subject_fingerprint = config.subject_fingerprint or self._fingerprint
        self.check_subject(config)
        config.subject_dtype = str(next(w.dtype for w in subject.parameters() if w.is_floating_point())).removeprefix(
            "torch."
        )
        # accelerate looks for these on the outer model, and then leaves its weights where they are.
        for name in ("hf_device_map", "is_loaded_in_4bit", "is_loaded_in_8bit"):
            if hasattr(subject, name):
                setattr(self, name, getattr(subject, name))
        self.tokenizer = tokenizer
        self._chat = None if tokenizer is None else ChatFormat(tokenizer, config.template_date)
        self.stock_tokenizer: str | None = None  # the digest of the subject's own
        self.run = Run()
        self.units = Units()
        self.stored_dtype = torch.float32

    @staticmethod
    def freeze(model: Any) -> Any:
        subject = Subject(model)
        probe(subject)
        return subject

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
        loaded = load_subject(subject, tokenizer, revision or config.subject_revision, **loading)
        config.subject_id, config.subject_revision = loaded.name, loaded.revision
        model = cls(config, loaded.model, loaded.tokenizer)
        model.stock_tokenizer = loaded.stock_tokenizer
        return model.eval()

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
        added = _take(options, ("config", "adapter_kwargs", "name_or_path", "code_revision", "proxies"))
        saved = storage.saved_config(checkpoint, **place)
        if saved.get("model_type") != cls.config_class.model_type:
            kind = repr(saved["model_type"]) if "model_type" in saved else "no"
            raise ValueError(f"{checkpoint} holds {kind} model, not a {cls.__name__}.")
        config = storage.own_config(cls.config_class, saved)
        options = storage.overrides(added.get("config"), saved) | options
        revision = options.pop("subject_revision", None)
        storage.refuse_overrides(config, options)
        refuse_unknown(
            (name for name, value in options.items() if value is not None and not name.startswith("_")),
            (
                *HUB_OPTIONS,
                *SUBJECT_OPTIONS,
                *storage.own_fields(config),
                "revision",
                "subfolder",
                "subject",
                "tokenizer",
            ),
        )
        weights = cached_file(checkpoint, SAFE_WEIGHTS_NAME, **place)
        stored = storage.stored_numbers(weights)

        if subject is None or (isinstance(subject, str) and subject == config.subject_id):
            revision = revision or config.subject_revision
        if tokenizer is None and config.own_tokenizer:
            tokenizer = storage.saved_tokenizer(checkpoint, **place)
        subject = storage.locate_subject(config) if subject is None else subject
        if isinstance(subject, str | os.PathLike) and loading.get("dtype", "auto") == "auto":
            loading["dtype"] = config.subject_dtype
        loaded = load_subject(subject, tokenizer, revision, **hub, **loading)
        with torch.random.fork_rng(devices=[]):
            model = cls(config, loaded.model, loaded.tokenizer, stored)
        model.stock_tokenizer = loaded.stock_tokenizer
        if loaded.name and (config.subject_id is None or config.subject_revision is None):
            config.subject_id, config.subject_revision = loaded.name, loaded.revision
        model.stored_dtype = storage.load_into(model.own_weights(), weights)
        optional = functools.partial(cached_file, checkpoint, _raise_exceptions_for_missing_entries=False, **place)
        if run := optional(RUN_NAME):
            model.run = storage.read_run(run)
        if units := optional(UNITS_NAME):
            model.units = Units.load(units, optional(EXAMPLES_NAME))
            model.drop_stale_units()
        return model.eval()

    def check_subject(self, config: UnweaveConfig) -> None:
        if not same_weights(config.subject_fingerprint or "", self._fingerprint, self._tensor_names):
            raise ValueError(
                f"This checkpoint was trained on different subject weights than those of "
                f"{self.subject.name!r}. Its subject was {config.subject_id!r}. Give the original, or "
                "a copy of it, as `subject`, with any adapter that it had."
            )

    def own_weights(self) -> dict[str, Tensor]:
        """Every tensor that the method adds to the subject."""
        raise NotImplementedError

    def networks(self) -> list[Frozen]:
        """Which of the subject and its twin run in training."""
        raise NotImplementedError

    def unit_activations(self, input_ids: Int[Tensor, "batch seq"]) -> dict[str, Activations]:
        """Which units fire at which tokens, for each site."""
        raise NotImplementedError

    def unit_directions(self, batches: Sequence[Tensor]) -> Float[Tensor, "units width"]:
        """What each unit writes, as a direction that the subject's head can read. 0 where that is not known."""
        raise NotImplementedError

    @property
    def header(self) -> list[int]:
        """The tokens that come before plain text."""
        raise NotImplementedError

    def card_verdict(self, metrics: dict[str, Any]) -> str:
        """What a reader of the card must know first, given the held-out figures."""
        return ""

    def draw_metrics(self, metrics: dict[str, Any], file: Path) -> bool:
        """Draw held-out figures to `file`, and say whether the method has such a picture."""
        return False

    # Labels.

    @property
    def units(self) -> Units:
        return self._units

    @units.setter
    def units(self, units: Units) -> None:
        units.meanings = Meanings(self.subject, self.chat) if units and self.tokenizer else None
        self._units = units

    def unit_names(self) -> list[tuple[str, int]]:
        """The (site, id) of each unit, when they are numbered through all the sites."""
        return [(site, id) for site, size in self.sizes.items() for id in range(size)]

    def unit_weights(self) -> dict[str, Tensor]:
        """The tensors that labels describe."""
        return self.own_weights()

    def digest(self) -> str:
        return weights_digest(self.unit_weights())

    def label(self, site: str, id: int) -> str | None:
        return unit.name if (unit := self.units.get((site, id))) else None

    def drop_stale_units(self) -> None:
        if self.units and self.units.digest != self.digest():
            warnings.warn("The labels describe other weights, and are dropped. Run `unweave label`.", stacklevel=2)
            self.units = Units()

    # transformers would otherwise re-initialise or tie weights that are already loaded.
    def _init_weights(self, module: nn.Module) -> None: ...
    def init_weights(self) -> None: ...
    def tie_weights(self, *args: Any, **kwargs: Any) -> None: ...

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`half()` and `to(dtype)` narrow the subject alone, as the `dtype` of `from_subject` does."""
        exact = {name: weight.detach() for name, weight in self.own_weights().items()}
        super()._apply(convert, recurse)
        for name, weight in self.own_weights().items():
            if weight.itemsize < exact[name].itemsize:
                weight.data = exact[name].to(weight.device)
        return self

    # transformers' own checkpointing is off in eval mode, in which the subject always is.

    def gradient_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None:
        self.recomputes_blocks = True

    def gradient_checkpointing_disable(self) -> None:
        self.recomputes_blocks = False

    activation_checkpointing_enable = gradient_checkpointing_enable
    activation_checkpointing_disable = gradient_checkpointing_disable

    def recomputing(self) -> contextlib.AbstractContextManager[None]:
        """For `forward`. A trainer's fast path does the same for its own passes."""
        return (
            FastPath(checkpoint_blocks=True).applied(self.networks())
            if self.recomputes_blocks
            else contextlib.nullcontext()
        )
