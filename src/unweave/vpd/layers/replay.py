"""Skipping the blocks before the first decomposed one: no mask changes them, so a batch needs them once."""

import contextlib
import itertools
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from unweave.core.context import variable_set
from unweave.core.subject.frozen import Frozen

Outputs = dict[nn.Module, Any]

_OUTPUTS: ContextVar[Outputs | None] = ContextVar("outputs", default=None)


def replaying(outputs: Outputs | None) -> contextlib.AbstractContextManager[None]:
    """Early blocks put their outputs in `outputs`, or return those that are there already."""
    return variable_set(_OUTPUTS, outputs)


class _Replayed:
    """Stands for a block's `forward`."""

    def __init__(self, block: nn.Module) -> None:
        self.block = block

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (outputs := _OUTPUTS.get()) is None:
            return type(self.block).forward(self.block, *args, **kwargs)
        if self.block not in outputs:
            outputs[self.block] = type(self.block).forward(self.block, *args, **kwargs)
        output = outputs[self.block]
        return output.clone() if isinstance(output, Tensor) else output  # the next block may change it in place


@torch.no_grad()
def allow_replay(subject: Frozen, decomposed: Iterable[nn.Module]) -> None:
    """Prepare the blocks that come before all of `decomposed`, unless later ones need more than their outputs.

    A block with a `forward` of its own, as accelerate gives those that it moves, is left to run.
    """
    parts = set(decomposed)
    early = itertools.takewhile(lambda block: parts.isdisjoint(block.modules()), subject.blocks)
    blocks = [block for block in early if "forward" not in vars(block)]
    for block in blocks:
        block.forward = _Replayed(block)
    if blocks and not _replays_faithfully(subject):
        for block in blocks:
            del block.forward


def _replays_faithfully(subject: Frozen) -> bool:
    ids = subject.trial_input()
    ids = ids + torch.arange(ids.numel()).view_as(ids)
    try:
        with replaying({}):
            return torch.equal(subject(ids), subject(ids))
    except (KeyError, RuntimeError, TypeError):  # such as keys and values that later blocks share
        return False
