"""Access to the blocks, the residual stream and the head of any causal language model."""

import contextlib
import copy
import fnmatch
import inspect
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import DynamicCache, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from unweave.core.attention import implementation_for
from unweave.core.head import Head
from unweave.core.speed import holding, uses_bf16

Edit = Callable[[Tensor], Tensor]

# The hooks stay in place and read their orders from here, so threads never see each other's edits.
_EDITS: ContextVar[tuple[tuple[nn.Module, str, Edit], ...]] = ContextVar("edits", default=())


class UnsupportedSubjectError(ValueError):
    def __init__(self, model: nn.Module, reason: str) -> None:
        super().__init__(f"unweave can't use {type(model).__name__} as a subject: {reason}.")


class _Reached(Exception):
    """Ends a pass early, carrying the tensor that it was run for."""


class _UnusedCache(DynamicCache):
    """Without a cache, transformers waits for the device to look for packed sequences. No block sees it."""


def matches(name: str, pattern: str) -> bool:
    """Whether a glob covers a run of whole parts of a module's name, as `q_proj` or `layers.2.mlp` may."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _is_matrix(module: nn.Module) -> bool:
    """Some subclasses of Linear, such as routers, return more than a product."""
    if type(module) in (nn.Linear, Conv1D) or not isinstance(module, nn.Linear):
        return isinstance(module, nn.Linear | Conv1D)
    dtype = module.weight.dtype if module.weight.is_floating_point() else torch.float32
    return isinstance(module(torch.zeros(1, module.in_features, device=module.weight.device, dtype=dtype)), Tensor)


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


def _sharing_weights(module: nn.Module, share: Callable[[nn.Parameter], nn.Parameter]) -> Any:
    """A copy of a module tree over the original's storage."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    return copy.deepcopy(module, memo | {id(weight): share(weight) for weight in module.parameters()})


def _frozen(weight: nn.Parameter, dtype: torch.dtype | None = None) -> nn.Parameter:
    """A parameter of our own, so that freezing or moving it leaves the user's model alone."""
    return nn.Parameter(weight.data.to(dtype), requires_grad=False) if type(weight) is nn.Parameter else weight


class Subject(nn.Module):
    """A frozen causal language model. The model that it was made from is never changed.

    Layer i of the residual stream is the input of block i, as in transformers' `hidden_states[i]`.
    The last layer, `num_layers`, is the output of the last block, before any final norm.
    """

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        if not isinstance(model, PreTrainedModel) or model.config.is_encoder_decoder:
            raise UnsupportedSubjectError(model, "it is not a transformers causal language model")
        if not isinstance(model.get_output_embeddings(), nn.Linear):
            raise UnsupportedSubjectError(model, "it has no linear language-modelling head")
        self.lm = _sharing_weights(model, _frozen).eval()
        for module in self.lm.modules():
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
        stacks = {
            name: sum(weight.numel() for weight in module.parameters())
            for name, module in self.lm.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == getattr(config, "num_hidden_layers", 0)
        }
        if not stacks:
            raise UnsupportedSubjectError(model, "it has no list of blocks")
        self.blocks_name = max(stacks, key=stacks.__getitem__)
        self.num_layers = len(self.blocks)
        self.width: int = config.hidden_size

        self.head = Head(self.lm.get_output_embeddings())
        for module in (*self.blocks, self.head.layer):
            module.register_forward_pre_hook(_before, with_kwargs=True)
        for module in (self.blocks[-1], self.head.layer):
            module.register_forward_hook(_after)

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.lm.get_submodule(self.blocks_name))

    @property
    def device(self) -> torch.device:
        return self.lm.get_input_embeddings().weight.device

    def matrices(self, patterns: Iterable[str] | None = None) -> dict[str, nn.Module]:
        """The linear layers inside the blocks, by name. With `patterns`, those that `matches` one."""
        found = {
            name: module
            for name, module in self.lm.named_modules()
            if name.startswith(f"{self.blocks_name}.") and _is_matrix(module)
        }
        patterns = [patterns] if isinstance(patterns, str) else list(patterns or ["*"])
        for pattern in patterns:
            if not any(matches(name, pattern) for name in found):
                kinds = dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name, count=1) for name in found)
                raise ValueError(
                    f"No matrix matches {pattern!r}. With * from 0 to {self.num_layers - 1}, the subject has: "
                    + ", ".join(kinds)
                )
        return {name: layer for name, layer in found.items() if any(matches(name, p) for p in patterns)}

    def twin(self) -> Self:
        """A second set of modules over the same weights, for a method to adapt."""
        return _sharing_weights(self, lambda weight: weight)

    def for_generation(self) -> Self:
        """A copy in bfloat16 where that is faster. For writing text in bulk, where rounding does no harm."""
        if not uses_bf16(self):
            return self
        twin = _sharing_weights(self, lambda w: _frozen(w, torch.bfloat16) if w.dtype == torch.float32 else w)
        twin.lm.config._attn_implementation = implementation_for(twin.lm)
        return twin

    def train(self, mode: bool = True) -> Self:
        """The subject's own dropout stays off."""
        return self

    def editing(self, layer: int, edit: Edit) -> contextlib.AbstractContextManager[None]:
        """Pass the residual stream at `layer` through `edit`, in this thread's passes."""
        if not 0 <= layer <= self.num_layers:
            raise ValueError(f"Layer {layer} is outside the subject's layers, 0 to {self.num_layers}.")
        if layer == self.num_layers:
            return self._editing(self.blocks[-1], "output", edit)
        return self._editing(self.blocks[layer], "input", edit)

    def editing_logits(self, edit: Edit) -> contextlib.AbstractContextManager[None]:
        return self._editing(self.head.layer, "output", edit)

    def _editing(self, module: nn.Module, side: str, edit: Edit) -> contextlib.AbstractContextManager[None]:
        return holding(_EDITS, (*_EDITS.get(), (module, side, edit)))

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
        return DynamicCache(config=self.lm.config)

    def check_length(self, length: int, what: str) -> None:
        if self.context_length and length > self.context_length:
            raise ValueError(f"{what} takes {length} tokens, more than the subject's context of {self.context_length}.")

    def _run(self, input_ids: Tensor, attention_mask: Tensor | None, cache: DynamicCache | None) -> Tensor:
        self.check_length((input_ids if attention_mask is None else attention_mask).shape[1], "The input")
        inputs = {self._cache_name: _UnusedCache(config=self.lm.config) if cache is None else cache}
        if attention_mask is not None:
            inputs["attention_mask"] = attention_mask = attention_mask.to(self.device).long()
            if self._takes_positions:  # left padding must not shift them
                inputs["position_ids"] = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        try:
            self.lm(input_ids=input_ids.to(self.device), use_cache=cache is not None, **inputs)
        except _Reached as reached:
            return reached.args[0]
        raise UnsupportedSubjectError(self.lm, "it does not call its blocks and its head as modules")
