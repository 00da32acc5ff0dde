"""The fast path: precision, compilation and activation checkpointing.

None of it changes the maths. The trainer turns it on around training and off around evaluation, so
models and losses are written once, as plain PyTorch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from unweave.core.context import variable_set
from unweave.core.fast.attention import implementation_for
from unweave.core.fast.compiling import COMPILER, fusible, recomputed
from unweave.core.fast.precision import Network, has_large_bias, uses_bf16


def _bias_last(layer: Any, x: torch.Tensor) -> torch.Tensor:
    return x @ (layer.weight if isinstance(layer, Conv1D) else layer.weight.T) + layer.bias


@fusible
def _run_block(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(block).forward(block, *args, **kwargs)


@dataclass(frozen=True)
class FastPath:
    """How to run the subject's blocks, and the functions marked `fusible`, while training."""

    dtype: torch.dtype | None = None
    backend: str | None = None
    mode: str | None = None
    compile_blocks: bool = False
    checkpoint_blocks: bool = False

    @contextlib.contextmanager
    def applied(self, subjects: Sequence[Network]) -> Iterator[None]:
        blocks = [block for subject in subjects for block in subject.blocks]
        with contextlib.ExitStack() as undo:

            def swap(owner: Any, name: str, value: Any) -> None:
                if name == "forward" and name not in vars(owner):
                    undo.callback(delattr, owner, name)
                else:
                    undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            if self.backend:
                undo.enter_context(variable_set(COMPILER, (self.backend, self.mode)))
                # One function serves every shape of matrix, with and without gradients.
                undo.enter_context(torch._dynamo.config.patch(recompile_limit=64))
            if self.dtype:
                self._cast_frozen_weights(blocks, swap)
                for net in (subject.net for subject in subjects if isinstance(subject.net, PreTrainedModel)):
                    exact = any(map(has_large_bias, net.modules()))
                    swap(net.config, "_attn_implementation", implementation_for(net, exact))
            for block in blocks:
                forward = block.forward
                if self.backend and self.compile_blocks and "forward" not in vars(block):
                    forward = functools.partial(_run_block, block)
                if self.checkpoint_blocks:
                    forward = functools.partial(recomputed, forward)
                swap(block, "forward", forward)
            yield

    def autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, self.dtype, enabled=self.dtype is not None)

    def _cast_frozen_weights(self, blocks: list[nn.Module], swap: Callable[[Any, str, Any], None]) -> None:
        """Autocast would cast each frozen matrix again in every pass, and peft each input to float32."""
        cast: dict[int, nn.Parameter] = {}
        for module in (module for block in blocks for module in block.modules()):
            if hasattr(module, "cast_input_dtype_enabled"):
                swap(module, "cast_input_dtype_enabled", False)
            if type(module) in (nn.Linear, Conv1D):
                if late := has_large_bias(module):
                    swap(module, "forward", functools.partial(_bias_last, module))
                for name, weight in list(module.named_parameters()):
                    if not weight.requires_grad and weight.dtype == torch.float32 and not (late and name == "bias"):
                        if weight.data_ptr() not in cast:
                            cast[weight.data_ptr()] = nn.Parameter(weight.to(self.dtype), requires_grad=False)
                        swap(module, name, cast[weight.data_ptr()])


@contextlib.contextmanager
def measuring(subjects: Sequence[Network], bf16: bool | None = None) -> Iterator[None]:
    """bfloat16, by default where it is faster, for figures that rounding barely moves.

    It changes the modules while it lasts, so no other thread may use them.
    """
    path = FastPath(torch.bfloat16 if uses_bf16(subjects[0], bf16) else None)
    with path.applied(subjects), path.autocast(subjects[0].device):
        yield
