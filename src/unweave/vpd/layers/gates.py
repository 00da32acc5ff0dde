"""Gates predict z, from which each subcomponent's importance at each token is g = clamp(z, 0, 1)."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from unweave.core.fast.attention import attention
from unweave.core.fast.compiling import fusible, recomputed
from unweave.core.fast.precision import compute_dtype
from unweave.vpd.configuration import VPDConfig
from unweave.vpd.layers.components import DecomposedLinear

Parts = Sequence[DecomposedLinear]

LEAK = 0.01
ROPE_BASE = 10_000
# dz / d log|a| at the start. A gate that is trained needs a wide ramp for its gradients, and a steep one is sparser.
GUIDED_SLOPE, SIZE_SLOPE = 0.5, 2.0


class _Importance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        return z.clamp(0, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (z,) = ctx.saved_tensors
        return torch.where(z <= 0, LEAK * grad.clamp(max=0), grad * (z <= 1))


@fusible
def importance(z: Tensor, leaky: bool = False) -> Tensor:
    """g = clamp(z, 0, 1). Below 0, only a gradient that would raise z gets through, times 0.01.

    With `leaky`, as in SPD, g itself has a slope of 0.01 below 0.
    """
    return F.leaky_relu(z, LEAK).clamp(max=1) if leaky else _Importance.apply(z)


def penalized_importance(z: Tensor) -> Tensor:
    """ĝ = clamp(z, 0, 1) with a slope of 0.01 above 1, so that the penalty can always pull z back."""
    return z.relu() - (1 - LEAK) * (z - 1).relu()


@fusible
def _scalar_mlps(a: Tensor, w_in: Tensor, b_in: Tensor, w_out: Tensor, b_out: Tensor) -> Tensor:
    """One hidden unit at a time: all together would take `width` times the memory of a, and be slower."""
    z = b_out
    for w, b, v in zip(w_in, b_in, w_out, strict=True):
        z = torch.addcmul(z, v, F.gelu(torch.addcmul(b, a, w)))
    return z


class Gate(nn.Module):
    """Maps the matrices' inputs, their `DecomposedLinear`s, a padding mask, and a = xV if it reads that, to z."""

    reads_activations = False

    @property
    def bias(self) -> Float[Tensor, " total"]:
        """The parameter that is added to z last. Lowering it raises the threshold."""
        raise NotImplementedError


class MLPGate(Gate):
    """z_c = MLP_c(a_c): each subcomponent has a one-layer MLP on its own inner activation a = xV."""

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        self.sizes, total = list(sizes), sum(sizes)
        self.w_in = nn.Parameter(torch.randn(width, total) * 2**0.5)
        self.b_in = nn.Parameter(torch.zeros(width, total))
        self.w_out = nn.Parameter(torch.randn(width, total) * width**-0.5)
        self.b_out = nn.Parameter(torch.zeros(total))

    @property
    def bias(self) -> Tensor:
        return self.b_out

    def forward(self, inputs: Sequence[Tensor], parts: Parts, mask: Tensor | None, a: Tensor | None) -> Tensor:
        dtype, device = compute_dtype(self.w_in), self.w_in.device
        weights = [w.to(dtype).split(self.sizes, -1) for w in (self.w_in, self.b_in, self.w_out, self.b_out)]
        rows = zip(inputs, (part.V for part in parts), *weights, strict=True)
        return torch.cat([recomputed(_scalar_mlps, (x.to(V) @ V).to(device, dtype), *w) for x, V, *w in rows], -1)


def _rms(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)


def _rotate(x: Float[Tensor, "... seq head"]) -> Tensor:
    """Rotary positions. They are relative, so padding on the left changes nothing."""
    half = x.shape[-1] // 2
    speeds = ROPE_BASE ** (-torch.arange(half, device=x.device) / half)
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * speeds
    cos, sin, (a, b) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, visible: Tensor | None, causal: bool) -> Tensor:
        q, k, v = self.qkv(_rms(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = attention(_rotate(q), _rotate(k), v, visible, causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(_rms(x))))


class TransformerGate(Gate):
    """One transformer reads every matrix's normalised input and predicts every z."""

    def __init__(self, d_in: int, total: int, width: int, layers: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.read = nn.Linear(d_in, width)
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.write = nn.Linear(width, total)

    @property
    def bias(self) -> Tensor:
        return self.write.bias

    def forward(self, inputs: Sequence[Tensor], parts: Parts, mask: Tensor | None, a: Tensor | None) -> Tensor:
        return self.write(self.states(inputs, mask))

    def states(self, inputs: Sequence[Tensor], mask: Tensor | None) -> Float[Tensor, "batch seq width"]:
        x, visible = self.read(self.normalized(inputs)).float(), None
        if mask is not None:
            itself = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
            visible = mask.to(x.device).bool()[:, None, None] | itself
            visible = visible.tril() if self.causal else visible
        for block in self.blocks:
            x = block(x, visible, self.causal and visible is None)
        return x

    def normalized(self, inputs: Sequence[Tensor]) -> Float[Tensor, "batch seq d_in"]:
        weight = self.read.weight
        return torch.cat([_rms(x.float()).to(weight.device, compute_dtype(weight)) for x in inputs], -1)


@fusible
def _size_ramp(a: Float[Tensor, "batch seq total"], slope: Tensor, offset: Tensor) -> Tensor:
    """slope·log|a| + offset."""
    return (slope / 2 * (a.float().square() + 1e-12).log() + offset).to(a.dtype)


class _ReadsSizes(Gate):
    reads_activations = True
    slope: nn.Parameter

    @torch.no_grad()
    def turn_on_above(self, scales: Sequence[Tensor]) -> None:
        """Start each subcomponent on where |a| times its scale passes 1."""
        self.bias.copy_(self.slope * torch.cat([scale.to(self.slope) for scale in scales]).log())


class SizeGate(_ReadsSizes):
    """z_c = w_c·log|a_c| + b_c: a subcomponent is on where it is large. It has two parameters for each."""

    def __init__(self, total: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.full((total,), SIZE_SLOPE))
        self.offset = nn.Parameter(torch.ones(total))

    @property
    def bias(self) -> Tensor:
        return self.offset

    def forward(self, inputs: Sequence[Tensor], parts: Parts, mask: Tensor | None, a: Tensor | None) -> Tensor:
        assert a is not None
        return _size_ramp(a, self.slope, self.offset)


@fusible
def _standardized(x: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((x.float() - mean) / deviation).to(x.dtype)


class GuidedGate(TransformerGate, _ReadsSizes):
    """`SizeGate` plus a transformer that starts at 0, and learns where a large part is idle or a small one matters."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, d_in: int, total: int, width: int, layers: int, heads: int, causal: bool) -> None:
        super().__init__(d_in, total, width, layers, heads, causal)
        self.slope = nn.Parameter(torch.full((total,), GUIDED_SLOPE))
        self.register_buffer("mean", torch.zeros(d_in))
        self.register_buffer("deviation", torch.ones(d_in))
        self.write.weight.data.zero_()
        self.write.bias.data.fill_(1.0)

    @torch.no_grad()
    def standardize(self, means: Sequence[Tensor], variances: Sequence[Tensor]) -> None:
        """Fix the statistics of each matrix's input."""
        deviations = [variance.clamp(min=1e-12).sqrt().to(self.mean) for variance in variances]
        self.mean.copy_(torch.cat([mean.to(self.mean) for mean in means]))
        self.deviation.copy_(torch.cat([deviation + 0.1 * deviation.mean() for deviation in deviations]))

    def normalized(self, inputs: Sequence[Tensor]) -> Tensor:
        joined = torch.cat([x.to(self.mean.device, compute_dtype(self.mean)) for x in inputs], -1)
        return _standardized(joined, self.mean, self.deviation)

    def forward(self, inputs: Sequence[Tensor], parts: Parts, mask: Tensor | None, a: Tensor | None) -> Tensor:
        assert a is not None
        return _size_ramp(a, self.slope, self.write(_rms(self.states(inputs, mask))))


@fusible
def _relative_size(x: Tensor, V: Tensor, U: Tensor) -> Float[Tensor, "batch seq C"]:
    """The length of each subcomponent's output, over the mean in its matrix."""
    size = (x.to(V) @ (V * U.norm(dim=1))).abs()
    return size / (size.mean(-1, keepdim=True) + 1e-12)


class HybridGate(TransformerGate):
    """z_c = the transformer's + w_c·(s_c − 2), where s_c is `_relative_size`.

    A small transformer takes long to learn which subcomponents respond to a token, and here it is told. Its last
    states are normalised: otherwise z soon lies far above 1, where the penalty barely reaches.
    """

    def __init__(self, d_in: int, total: int, width: int, layers: int, heads: int, causal: bool) -> None:
        super().__init__(d_in, total, width, layers, heads, causal)
        self.direct = nn.Parameter(torch.full((total,), 0.15))
        self.write.weight.data *= 0.1
        self.write.bias.data.fill_(0.1)

    def forward(self, inputs: Sequence[Tensor], parts: Parts, mask: Tensor | None, a: Tensor | None) -> Tensor:
        z = self.write(_rms(self.states(inputs, mask)))
        sizes = [_relative_size(x, p.V.detach(), p.U.detach()).to(z) for x, p in zip(inputs, parts, strict=True)]
        return torch.addcmul(z, self.direct.to(z), torch.cat(sizes, -1) - 2)


def make_gate(config: VPDConfig, d_in: int, sizes: Sequence[int]) -> Gate:
    if config.gate == "size":
        return SizeGate(sum(sizes))
    assert config.gate_width is not None
    if config.gate == "mlp":
        return MLPGate(sizes, config.gate_width)
    kind = {"guided": GuidedGate, "transformer": TransformerGate, "hybrid": HybridGate}[config.gate]
    assert config.gate_heads is not None
    return kind(d_in, sum(sizes), config.gate_width, config.gate_layers, config.gate_heads, config.gate_causal)


def gate_parameters(config: VPDConfig, d_in: int, total: int) -> int:
    """A lower bound, for before the gate is made."""
    if config.gate == "size":
        return 2 * total
    assert config.gate_width is not None
    if config.gate == "mlp":
        return 3 * config.gate_width * total
    return config.gate_width * (d_in + total + 12 * config.gate_layers * config.gate_width)
