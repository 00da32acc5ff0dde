"""Compiling the functions that are marked for it, and recomputing activations."""

import contextlib
import contextvars
import functools
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from unweave.core.context import variable_set

# The backend and the mode, while `fusible` functions are compiled.
COMPILER: contextvars.ContextVar[tuple[str, str | None] | None] = contextvars.ContextVar("compiler", default=None)


@functools.cache
def _compiled(function: Callable[..., Any], backend: str, mode: str | None) -> Callable[..., Any]:
    return torch.compile(function, backend=backend, mode=mode, dynamic=False)


def fusible[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function of tensors that the fast path may compile."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        compiler = None if torch.compiler.is_compiling() else COMPILER.get()
        return (_compiled(function, *compiler) if compiler else function)(*args, **kwargs)

    return call


def uncompiled() -> contextlib.AbstractContextManager[None]:
    """Run without compiling: for batches whose shape changes at every step."""
    return variable_set(COMPILER, None)


def recomputed[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function`, and call it again in the backward pass instead of keeping its activations."""
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    # Masks are held in context variables, which have been reset by the time of the backward pass.
    context = contextvars.copy_context()
    return checkpoint(lambda *inputs: context.run(function, *inputs, **kwargs), *args, use_reentrant=False)


def has_compiler() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return sys.platform == "linux" and shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()
