"""The fast path: precision, compilation and activation checkpointing.

None of it changes the maths. The trainer turns it on around training and off around evaluation, so
models and losses are written once, as plain PyTorch.
"""

import contextlib
import contextvars
import functools
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from unweave.core.fast.attention import implementation_for
from unweave.core.subject.frozen import Frozen

P = ParamSpec("P")
T = TypeVar("T")

# In a narrower subject, casting to bfloat16 costs more than it saves.
BF16_WIDTH = 128
# Rounding the sum of a larger bias would lose the rest of it. pythia-14m has such queries and keys.
LARGE_BIAS = 8.0

_COMPILER: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar("compiler", default=None)


@contextlib.contextmanager
def holding(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@functools.cache
def _compiled(function: Callable[..., Any], backend: str, mode: str | None) -> Callable[..., Any]:
    return torch.compile(function, backend=backend, mode=mode, dynamic=False)


def fusible(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function of tensors that the fast path may compile."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        compiler = None if torch.compiler.is_compiling() else _COMPILER.get()
        return (_compiled(function, *compiler) if compiler else function)(*args, **kwargs)

    return call


def plain() -> contextlib.AbstractContextManager[None]:
    """Run without compiling: for batches whose shape changes at every step."""
    return holding(_COMPILER, None)


def recomputed(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function`, and call it again in the backward pass instead of keeping its activations."""
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    # Masks are held in context variables, which have been reset by the time of the backward pass.
    context = contextvars.copy_context()
    return checkpoint(lambda *inputs: context.run(function, *inputs, **kwargs), *args, use_reentrant=False)


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bf16(subject: Frozen, wanted: bool | None = None) -> bool:
    """What the user asked for, or else whether bfloat16 is faster here."""
    return has_fast_bf16(subject.device) and subject.width >= BF16_WIDTH if wanted is None else wanted


def has_large_bias(layer: nn.Module) -> bool:
    bias = getattr(layer, "bias", None) if type(layer) in (nn.Linear, Conv1D) else None
    return bias is not None and bias.dtype == torch.float32 and not bias.is_meta and bool(bias.abs().max() > LARGE_BIAS)


def _bias_last(layer: Any, x: torch.Tensor) -> torch.Tensor:
    return x @ (layer.weight if isinstance(layer, Conv1D) else layer.weight.T) + layer.bias


def has_compiler() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return sys.platform == "linux" and shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()


def compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The dtype in which a matrix product with this tensor runs."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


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
    def applied(self, subjects: list[Frozen]) -> Iterator[None]:
        blocks = [block for subject in subjects for block in subject.blocks]
        with contextlib.ExitStack() as undo:

            def swap(owner: Any, name: str, value: Any) -> None:
                if name == "forward" and name not in vars(owner):
                    undo.callback(delattr, owner, name)
                else:
                    undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            if self.backend:
                undo.enter_context(holding(_COMPILER, (self.backend, self.mode)))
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
def measuring(subjects: list[Frozen], bf16: bool | None = None) -> Iterator[None]:
    """bfloat16, by default where it is faster, for figures that rounding barely moves.

    It changes the modules while it lasts, so no other thread may use them.
    """
    path = FastPath(torch.bfloat16 if uses_bf16(subjects[0], bf16) else None)
    with path.applied(subjects), path.autocast(subjects[0].device):
        yield
