"""float32 products on a CPU through oneDNN. PyTorch sends them to MKL, which leaves AMD's AVX-512 unused."""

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
USES_ONEDNN = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2, MKL is faster
LEAST_WEIGHTS = 2**16  # for a smaller matrix, setting the product up takes longer than it saves


class _Linear(torch.autograd.Function):
    """oneDNN's kernel has no backward pass of its own."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input if weight.requires_grad else None, weight)
        return linear(input, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), needs, flat = ctx.saved_tensors, ctx.needs_input_grad, grad.flatten(0, -2)
        return (
            linear(grad, weight.T) if needs[0] else None,
            linear(flat.T, input.flatten(0, -2).T) if needs[1] else None,
            flat.sum(0) if needs[2] else None,
        )


def _suits(input: Tensor, weight: Tensor) -> bool:
    if not USES_ONEDNN or is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    is_large = weight.dim() == 2 and weight.numel() >= LEAST_WEIGHTS and input.dim() > 1 and input.numel() > 0
    return is_large and input.device.type == "cpu" and input.dtype == weight.dtype == torch.float32


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`."""
    if not _suits(input, weight):
        return F.linear(input, weight, bias)
    if torch.is_grad_enabled():
        return _Linear.apply(input, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


def product(left: Tensor, right: Tensor) -> Tensor:
    """As `left @ right`."""
    if left.dim() == right.dim() == 3 and len(left) == len(right) > 0 and _suits(left[0], right[0]):
        return torch.stack([product(*pair) for pair in zip(left, right, strict=True)])
    return linear(left, right.T) if _suits(left, right) else left @ right


def _biased_product(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right.T, bias) if bias.shape == right.shape[1:] else torch.addmm(bias, left, right)


_FASTER: dict[Any, Any] = {
    F.linear: linear,
    Tensor.matmul: product,
    Tensor.__matmul__: product,
    torch.addmm: _biased_product,
}


class FastProducts(TorchFunctionMode):
    """While it lasts, this thread's linear layers and `@` use these."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs) if kwargs else _FASTER.get(func, func)(*args)


def stacks[T](items: Iterable[T], key: Callable[[T], Iterable[Tensor]]) -> Iterator[list[T]]:
    """Groups of items whose `key` tensors can be stacked. On a GPU, one product of a stack costs as little as any."""
    alike = defaultdict(list)
    for item in items:
        alike[tuple((tensor.shape, tensor.device) for tensor in key(item))].append(item)
    for kinds, group in alike.items():
        size = max(1, MOST_STACKED // max(1, *(shape.numel() for shape, _ in kinds)))
        yield from (group[first : first + size] for first in range(0, len(group), size))
