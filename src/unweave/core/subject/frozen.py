"""A frozen network over another's weights: what every subject is, whether it reads tokens or vectors."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from unweave.core.subject.names import matches


class UnsupportedSubjectError(ValueError):
    def __init__(self, model: nn.Module, reason: str) -> None:
        super().__init__(f"unweave can't use {type(model).__name__} as a subject: {reason}.")


def _is_matrix(module: nn.Module) -> bool:
    """Some subclasses of Linear, such as routers, return more than a product. Grouped ones take other shapes."""
    if type(module) in (nn.Linear, Conv1D) or not isinstance(module, nn.Linear):
        return isinstance(module, nn.Linear | Conv1D)
    dtype = module.weight.dtype if module.weight.is_floating_point() else torch.float32
    try:
        return isinstance(module(torch.zeros(1, module.in_features, device=module.weight.device, dtype=dtype)), Tensor)
    except (RuntimeError, TypeError):
        return False


def sharing_weights(module: nn.Module, share: Callable[[nn.Parameter], nn.Parameter]) -> Any:
    """A copy of a module tree over the original's storage."""
    memo: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    return copy.deepcopy(module, memo | {id(weight): share(weight) for weight in module.parameters()})


def frozen(weight: nn.Parameter, dtype: torch.dtype | None = None) -> nn.Parameter:
    """A parameter of our own, so that freezing or moving it leaves the user's model alone."""
    return nn.Parameter(weight.data.to(dtype), requires_grad=False) if type(weight) is nn.Parameter else weight


class Frozen(nn.Module):
    """The model that it was made from is never changed."""

    blocks_name = ""  # only the matrices under this module can be chosen
    width: int

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.net = sharing_weights(model, frozen).eval()
        self.name: str = getattr(model, "name_or_path", "")

    @property
    def blocks(self) -> list[nn.Module]:
        return [self.net]

    @property
    def hidden_size(self) -> int:
        """The width of what a block's matrices read from the residual stream, and write to it."""
        return self.width

    @property
    def device(self) -> torch.device:
        return next(self.net.parameters()).device

    def token_shape(self, inputs: Tensor) -> torch.Size:
        """The leading dimensions of an input: those that masks have too."""
        raise NotImplementedError

    def trial_input(self) -> Tensor:
        raise NotImplementedError

    def matrices(self, patterns: Iterable[str] | None = None) -> dict[str, nn.Module]:
        """The linear layers inside the blocks, by name. With `patterns`, those that `matches` one."""
        inside = self.net.get_submodule(self.blocks_name).named_modules(prefix=self.blocks_name)
        layers = {name: module for name, module in inside if name and _is_matrix(module)}
        patterns = [patterns] if isinstance(patterns, str) else list(patterns or ["*"])
        for pattern in patterns:
            if not any(matches(name, pattern) for name in layers):
                kinds = dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name, count=1) for name in layers)
                numbers = f"With * from 0 to {len(self.blocks) - 1}, the" if self.blocks_name else "The"
                raise ValueError(f"No matrix matches {pattern!r}. {numbers} subject has: {', '.join(kinds)}")
        return {name: layer for name, layer in layers.items() if any(matches(name, p) for p in patterns)}

    @torch.enable_grad()
    def applied_matrices(self) -> dict[str, nn.Module]:
        """Those that a pass calls once, and that a gradient reaches.

        A block may use a matrix's weight directly, keep one for images, or only choose tokens with it.
        """
        layers = self.matrices()
        nudges: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers.values()}

        def nudge(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
            nudges[layer].append(output.new_zeros((), requires_grad=True))
            return output + nudges[layer][-1]

        with contextlib.ExitStack() as hooks:
            for layer in layers.values():
                hooks.enter_context(layer.register_forward_hook(nudge))
            total = self(self.trial_input().to(self.device)).sum()
        total.backward(inputs=[nudged for calls in nudges.values() for nudged in calls])
        applied = {layer for layer, calls in nudges.items() if len(calls) == 1 and calls[0].grad is not None}
        return {name: layer for name, layer in layers.items() if layer in applied}

    def twin(self) -> Self:
        """A second set of modules over the same weights, for a method to adapt."""
        return sharing_weights(self, lambda weight: weight)

    def train(self, mode: bool = True) -> Self:
        """The subject's own dropout stays off."""
        return self
