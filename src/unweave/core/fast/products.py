"""float32 products on a CPU through oneDNN. PyTorch sends them to MKL, which runs at half speed on AMD's processors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

MOST_STACKED = 2**24  # entries
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
LEAST_WEIGHTS = 2**16  # for a smaller matrix, setting the product up takes longer than it saves


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`. oneDNN's kernel has no backward pass, so it serves where gradients are off."""
    suits = HAS_ONEDNN and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or is_compiling())
    suits = suits and input.device.type == "cpu" and input.dtype == weight.dtype == torch.float32
    if suits and weight.numel() >= LEAST_WEIGHTS and input.dim() > 1 and input.numel():
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return F.linear(input, weight, bias)


class FastProducts(TorchFunctionMode):
    """While it lasts, this thread's linear layers use `linear`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if func is F.linear else func)(*args, **kwargs or {})


def stacks[T](items: Iterable[T], key: Callable[[T], Iterable[Tensor]]) -> Iterator[list[T]]:
    """Groups of items whose `key` tensors can be stacked. On a GPU, one product of a stack costs as little as any."""
    alike = defaultdict(list)
    for item in items:
        alike[tuple((tensor.shape, tensor.device) for tensor in key(item))].append(item)
    for kinds, group in alike.items():
        size = max(1, MOST_STACKED // max(1, *(shape.numel() for shape, _ in kinds)))
        yield from (group[first : first + size] for first in range(0, len(group), size))
