"""Access to the blocks, the residual stream and the head of any causal language model."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel

from unweave.core.context import variable_set
from unweave.core.fast.attention import implementation_for
from unweave.core.fast.precision import has_large_bias, uses_bf16
from unweave.core.subject.frozen import Frozen, UnsupportedSubjectError, frozen, sharing_weights
from unweave.core.subject.head import Head

Edit = Callable[[Tensor], Tensor]

# The hooks stay in place and read their orders from here, so threads never see each other's edits.
_EDITS: ContextVar[tuple[tuple[nn.Module, str, Edit], ...]] = ContextVar("edits", default=())


class _Reached(Exception):
    """Ends a pass early, carrying the tensor that it was run for."""


class _UnusedCache(DynamicCache):
    """Without a cache, transformers waits for the device to look for packed sequences. No block sees it."""


def _side_by_side(edit: Edit, streams: Tensor) -> Tensor:
    """Several residual streams, [batch, seq, streams, hidden], are edited as one wide one."""
    return edit(streams.flatten(2)).reshape(streams.shape) if streams.dim() > 3 else edit(streams)


def _stop(hidden: Tensor) -> Tensor:
    raise _Reached(hidden)


def _edited(module: nn.Module, side: str, hidden: Tensor) -> Tensor:
    for owner, where, edit in _EDITS.get():
        if owner is module and where == side:
            hidden = edit(hidden)
    return hidden


def _before(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    args = tuple(None if isinstance(value, _UnusedCache) else value for value in args)
    kwargs = {name: None if isinstance(value, _UnusedCache) else value for name, value in kwargs.items()}
    if args:
        return (_edited(module, "input", args[0]), *args[1:]), kwargs
    return args, kwargs | {"hidden_states": _edited(module, "input", kwargs["hidden_states"])}


def _after(module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
    if isinstance(output, Tensor):
        return _edited(module, "output", output)
    return (_edited(module, "output", output[0]), *output[1:])


class Subject(Frozen):
    """A frozen causal language model. The model that it was made from is never changed.

    Layer i of the residual stream is the input of block i, as in transformers' `hidden_states[i]`.
    The last layer, `num_layers`, is the output of the last block, before any final norm. A model with several
    streams, joined by hyper-connections, has them side by side, so its `width` is a multiple of `hidden_size`.
    """

    head: Head
    skipped_layers: Collection[int] = ()  # such as those that attend to images

    def __init__(self, model: PreTrainedModel) -> None:
        if not isinstance(model, PreTrainedModel) or model.config.is_encoder_decoder:
            raise UnsupportedSubjectError(model, "it is not a transformers causal language model")
        if not isinstance(model.get_output_embeddings(), nn.Linear):
            raise UnsupportedSubjectError(model, "it has no linear language-modelling head")
        super().__init__(model)
        for module in self.net.modules():
            # In eval mode on a CPU, bitsandbytes would repack its weights into a form with no backward pass.
            if hasattr(module, "support_avx512bf16_for_cpu"):
                module.support_avx512bf16_for_cpu = False
        config = model.config.get_text_config()
        self.context_length: int | None = getattr(config, "max_position_embeddings", None)
        self.vocab_size: int = model.get_input_embeddings().num_embeddings

        accepted = inspect.signature(model.forward).parameters
        self._takes_positions = "position_ids" in accepted
        self._cache_name = next((name for name in ("cache", "past_key_values") if name in accepted), "")
        if not self._cache_name:
            raise UnsupportedSubjectError(model, "it keeps no key-value cache")
        depths = [getattr(config, name, None) for name in ("num_hidden_layers", "num_layers")]
        stacks = {
            name: sum(weight.numel() for weight in module.parameters())
            for name, module in self.net.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) in depths
        }
        if not stacks:
            raise UnsupportedSubjectError(model, "it has no list of blocks")
        self.blocks_name = max(stacks, key=stacks.__getitem__)
        self.num_layers = len(self.blocks)
        self.width = self._hidden_size = config.hidden_size  # the probe measures the first

        self.head = Head(self.net.get_output_embeddings())
        for module in (*self.blocks, self.head.layer):
            module.register_forward_pre_hook(_before, with_kwargs=True)
        for module in (self.blocks[-1], self.head.layer):
            module.register_forward_hook(_after)

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.net.get_submodule(self.blocks_name))

    @property
    def hidden_size(self) -> int:
        return self._hidden_size

    @property
    def device(self) -> torch.device:
        return self.net.get_input_embeddings().weight.device

    def token_shape(self, input_ids: Tensor) -> torch.Size:
        return input_ids.shape

    def trial_input(self) -> Tensor:
        return torch.zeros(2, 3, dtype=torch.long)

    def for_generation(self) -> Self:
        """A copy in bfloat16 where that is faster and does no harm. For writing text in bulk."""
        if not uses_bf16(self) or any(map(has_large_bias, self.net.modules())):
            return self
        twin = sharing_weights(self, lambda w: frozen(w, torch.bfloat16) if w.dtype == torch.float32 else w)
        twin.net.config._attn_implementation = implementation_for(twin.net)
        return twin

    def editing(self, layer: int, edit: Edit) -> contextlib.AbstractContextManager[None]:
        """Pass the residual stream at `layer` through `edit`, in this thread's passes."""
        if not 0 <= layer <= self.num_layers:
            raise ValueError(f"Layer {layer} is outside the subject's layers, 0 to {self.num_layers}.")
        if layer in self.skipped_layers:
            raise ValueError(f"The subject skips layer {layer} when it reads text alone. Choose another.")
        edit = functools.partial(_side_by_side, edit)
        if layer == self.num_layers:
            return self._editing(self.blocks[-1], "output", edit)
        return self._editing(self.blocks[layer], "input", edit)

    def editing_logits(self, edit: Edit) -> contextlib.AbstractContextManager[None]:
        return self._editing(self.head.layer, "output", edit)

    def _editing(self, module: nn.Module, side: str, edit: Edit) -> contextlib.AbstractContextManager[None]:
        return variable_set(_EDITS, (*_EDITS.get(), (module, side, edit)))

    def residual(
        self, layer: int, input_ids: Int[Tensor, "batch seq"], attention_mask: Tensor | None = None
    ) -> Float[Tensor, "batch seq width"]:
        """The residual stream at `layer`. Later blocks don't run."""
        with self.editing(layer, _stop):
            return self._run(input_ids, attention_mask, None)

    def forward(
        self,
        input_ids: Int[Tensor, "batch seq"],
        attention_mask: Tensor | None = None,
        cache: DynamicCache | None = None,
    ) -> Float[Tensor, "batch seq width"]:
        """The final states, which the head turns into logits. Right padding needs no mask."""
        with self._editing(self.head.layer, "input", _stop):
            return self._run(input_ids, attention_mask, cache)

    def new_cache(self) -> DynamicCache:
        return DynamicCache(config=self.net.config)

    def check_length(self, length: int, what: str) -> None:
        if self.context_length and length > self.context_length:
            raise ValueError(f"{what} takes {length} tokens, more than the subject's context of {self.context_length}.")

    def _run(self, input_ids: Tensor, attention_mask: Tensor | None, cache: DynamicCache | None) -> Tensor:
        self.check_length((input_ids if attention_mask is None else attention_mask).shape[1], "The input")
        inputs = {self._cache_name: _UnusedCache(config=self.net.config) if cache is None else cache}
        if attention_mask is not None:
            inputs["attention_mask"] = attention_mask = attention_mask.to(self.device).long()
            if self._takes_positions:  # left padding must not shift them
                inputs["position_ids"] = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        try:
            self.net(input_ids=input_ids.to(self.device), use_cache=cache is not None, **inputs)
        except _Reached as reached:
            return reached.args[0]
        raise UnsupportedSubjectError(self.net, "it does not call its blocks and its head as modules")
