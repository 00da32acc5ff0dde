"""One matrix as rank-one subcomponents: W = (VU)ᵀ + Δ."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

from unweave.core.context import variable_set
from unweave.core.fast.compiling import fusible

Side = Literal["input", "output"]
PIECES = (".q", ".k", ".v")  # how the names of a split attention matrix end

# What each matrix computes in the current pass. One that is not listed is the subject's own.
OVERRIDES: ContextVar[Mapping[str, Callable[[Tensor], Tensor]]] = ContextVar("overrides")


def weight_of(layer: nn.Module) -> Float[Tensor, "d_out d_in"]:
    return layer.weight.T if isinstance(layer, Conv1D) else layer.get_parameter("weight")


def relative_size(delta: Tensor, W: Tensor) -> Tensor:
    """‖Δ‖² / ‖W‖², which does not depend on the scale of the subject's weights."""
    return delta.square().sum() / W.float().square().sum().clamp(min=1e-12)


@torch.no_grad()
def is_plain(layer: nn.Module) -> bool:
    """Whether a layer computes xWᵀ + b and nothing else. A quantised one does not."""
    W = weight_of(layer)
    if type(layer) in (nn.Linear, Conv1D) or not W.is_floating_point():
        return W.is_floating_point()
    x = torch.linspace(-1, 1, W.shape[1]).to(W)[None]
    return torch.allclose(layer(x), F.linear(x, W, getattr(layer, "bias", None)), rtol=1e-2, atol=1e-4)


@fusible
def masked_linear(
    x: Float[Tensor, "batch seq d_in"],
    W: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, " d_out"] | None,
    V: Float[Tensor, "d_in C"],
    U: Float[Tensor, "C d_out"],
    mask: Float[Tensor, "batch seq C"],
    delta_mask: Float[Tensor, "batch seq"] | None,
) -> Float[Tensor, "batch seq d_out"]:
    """(xV ⊙ m)U + r·xΔᵀ. Since xΔᵀ = xWᵀ − xVU, this is (xV ⊙ (m − r))U + r·xWᵀ, and Δ is never built."""
    x = x.to(V.dtype)
    if delta_mask is None:
        y = ((x @ V) * mask) @ U
    else:
        r = delta_mask[..., None]
        y = torch.addcmul(((x @ V) * (mask - r)) @ U, r, F.linear(x, W))
    return y if bias is None else y + bias  # last, because a large one is kept in float32


def clip_factors(norms: Tensor, ceiling: Tensor) -> Tensor:
    """What brings each norm down to the ceiling. A ceiling of 0 is none."""
    return torch.where((norms > ceiling) & (ceiling > 0), ceiling / norms, 1)


class _ClipTokens(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, limit: float) -> Tensor:
        ctx.limit = limit
        return y.clone()  # some subjects change it in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        norms = grad.norm(dim=-1, keepdim=True).float()
        ceiling = ctx.limit * norms.median(1, keepdim=True).values
        return grad * clip_factors(norms, ceiling).to(grad.dtype), None


def clip_token_gradients(y: Float[Tensor, "batch seq d_out"], limit: float) -> Tensor:
    """y, with each token's gradient cut to `limit` times the median norm in its row.

    Through sharp attention, a few tokens get gradients that drown all the others of a small batch.
    """
    return _ClipTokens.apply(y, limit) if limit else y


class DecomposedLinear(nn.Module):
    """Stands in for a linear layer of the subject."""

    def __init__(self, name: str, layer: nn.Module, size: int) -> None:
        super().__init__()
        self.name, self.layer = name, layer
        d_out, d_in = self.W.shape
        self.V = nn.Parameter(torch.randn(d_in, size, device=self.W.device) * d_in**-0.5)
        self.U = nn.Parameter(torch.randn(size, d_out, device=self.W.device) * size**-0.5)

    @property
    def W(self) -> Float[Tensor, "d_out d_in"]:
        return weight_of(self.layer)

    @property
    def bias(self) -> Float[Tensor, " d_out"] | None:
        return getattr(self.layer, "bias", None)

    def forward(self, x: Tensor) -> Tensor:
        return OVERRIDES.get({}).get(self.name, self.layer)(x)

    @torch.no_grad()
    def start_exact(self, side: Side) -> None:
        """Make VU equal to W, if C is at least W's smaller dimension.

        With a subcomponent to spare for each neuron or head channel on `side`, each starts as one of them.
        With fewer, one factor is a random orthonormal frame and the other is W projected on it.
        """
        W, size, device = self.W.float(), len(self.U), self.W.device
        if size < W.shape[side == "input"]:
            side = "input" if W.shape[1] <= W.shape[0] else "output"
            width = min(W.shape)
            frame = torch.linalg.qr(torch.randn(max(size, width), min(size, width), device=device)).Q
            basis = frame if size >= width else frame.T
            slices = basis @ (W.T if side == "input" else W)
        else:
            rows = W.T if side == "input" else W
            unit = torch.arange(size, device=device) % len(rows)
            # A unit with several subcomponents shares each entry of its slice among them at random.
            shares = torch.rand(size, rows.shape[1], device=device) + 1e-3
            shares /= torch.zeros_like(rows).index_add(0, unit, shares)[unit]
            basis, slices = F.one_hot(unit, len(rows)).float(), rows[unit] * shares
        balance = (slices.norm(dim=1) / basis.norm(dim=1)).sqrt().clamp(min=1e-6)[:, None]
        basis, slices = basis * balance, slices / balance
        self.V.copy_((basis if side == "input" else slices).T)
        self.U.copy_(slices if side == "input" else basis)


def unit_sides(layers: Mapping[str, nn.Module], width: int) -> dict[str, Side]:
    """Which side of each matrix has neurons or head channels, as opposed to the residual stream.

    Of several square matrices in one module, the last is taken to write to the stream. A wrong guess only
    slows training: the start is exact on either side.
    """
    shapes = {name: tuple(weight_of(layer).shape) for name, layer in layers.items()}
    squares = [name for name, shape in shapes.items() if shape == (width, width) and not name.endswith(PIECES)]
    last_square = {name.rpartition(".")[0]: name for name in squares}
    return {
        name: "input" if d_out == width and (d_in != width or name in last_square.values()) else "output"
        for name, (d_out, d_in) in shapes.items()
    }


@contextlib.contextmanager
def watching(parts: Iterable[DecomposedLinear]) -> Iterator[tuple[dict[str, Tensor], dict[str, Tensor]]]:
    """Collects a pass's inputs and outputs of these matrices, by name. Gradients can be taken at the outputs."""
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}

    def record(part: DecomposedLinear, x: Tensor) -> Tensor:
        inputs[part.name], outputs[part.name] = x.detach(), part.layer(x).requires_grad_()
        return outputs[part.name].clone()  # some subjects change it in place

    with variable_set(OVERRIDES, {part.name: functools.partial(record, part) for part in parts}):
        yield inputs, outputs
