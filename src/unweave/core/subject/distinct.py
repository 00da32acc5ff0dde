"""On a CPU, a pass runs its MLPs once for each distinct token: not on padding, nor twice on a shared opening.

The MLPs are most of a block's arithmetic. Attention still sees whole rows, so this needs nothing of the architecture.
"""

import contextlib
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from unweave.core.context import variable_set


class Distinct(NamedTuple):
    kept: Int[Tensor, " distinct"]  # places in the flattened batch
    sources: Int[Tensor, "batch seq"]  # which of those stands for each token


_DISTINCT: ContextVar[Distinct | None] = ContextVar("distinct", default=None)


def find_distinct(contents: Int[Tensor, "batch seq"], needed: Bool[Tensor, "batch seq"]) -> Distinct:
    """Two tokens are alike if their rows have the same needed contents, up to and including them."""
    numbers: dict[tuple[int, int], int] = {}
    kept: list[int] = []
    sources: list[int] = []
    for row, needs in zip(contents.tolist(), needed.tolist(), strict=True):
        opening = -1
        for content, is_needed in zip(row, needs, strict=True):
            if is_needed:
                opening = numbers.setdefault((opening, content), len(numbers))
                if opening == len(kept):
                    kept.append(len(sources))
            sources.append(opening if is_needed else 0)
    return Distinct(torch.tensor(kept, dtype=torch.long), torch.tensor(sources).view(contents.shape))


def distinct_only(
    contents: Int[Tensor, "batch seq"], needed: Bool[Tensor, "batch seq"]
) -> contextlib.AbstractContextManager[None]:
    """For one pass. Tokens that are not `needed` come out wrong, so no needed one may attend to them.

    `contents` are the token ids, or other numbers where an edit or a cache makes equal tokens differ.
    """
    if needed.device.type != "cpu" or get_proxy_mode():  # a recorded step can't change its shapes
        return contextlib.nullcontext()
    found = find_distinct(contents, needed)
    return variable_set(_DISTINCT, found if 0 < len(found.kept) < contents.numel() else None)


def _in_force(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Distinct | None:
    return None if torch.compiler.is_compiling() or kwargs or len(args) != 1 else _DISTINCT.get()


def _pack(mlp: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (found := _in_force(args, kwargs)) and args[0].shape[:-1] == found.sources.shape:
        return (args[0].flatten(0, 1)[None, found.kept],), kwargs
    return None


def _unpack(mlp: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    if (found := _in_force(args, kwargs)) and output.shape[:-1] == (1, len(found.kept)):
        return output[0, found.sources]
    return None


def allow_distinct(mlp: nn.Module) -> None:
    """For a module that maps each token's vector by itself. Hooks that it has already see whole rows."""
    mlp.register_forward_pre_hook(_pack, with_kwargs=True)
    mlp.register_forward_hook(_unpack, with_kwargs=True, prepend=True)
