"""Matrices that compute queries, keys and values at once, found by probing and split in three.

Each output row of such a matrix gives itself away by where it has an effect on its block:

    on later tokens    at the first token, which can attend only to itself
    no                 no                                                     a query
    yes                no                                                     a key
    yes                yes                                                    a value
    no                 yes                                                    not attention
"""

import contextlib
import functools
from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Bool, Int
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from unweave.core.subject.language_model import Subject
from unweave.core.subject.names import matches
from unweave.vpd.layers.components import is_plain, weight_of

Rows = Mapping[str, Int[Tensor, " rows"]]  # the output rows of q, k and v
TOKENS, TRIALS = 3, 2


class SplitLinear(nn.Module):
    """Computes what `layer` does, from the three linear layers `q`, `k` and `v`."""

    order: Tensor

    def __init__(self, layer: nn.Module, rows: Rows) -> None:
        super().__init__()
        W, bias = weight_of(layer), getattr(layer, "bias", None)
        for role, own in rows.items():
            piece = nn.Linear(W.shape[1], len(own), bias=False, device="meta")
            piece.weight = nn.Parameter(W[own], requires_grad=False)
            if bias is not None:
                piece.bias = nn.Parameter(bias[own], requires_grad=False)
            self.add_module(role, piece)
        self.register_buffer("order", torch.cat(list(rows.values())).argsort().to(W.device), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        joined = torch.cat([piece(x) for piece in self.children()], -1)
        return joined.gather(-1, self.order.expand_as(joined))


def split_fused(subject: Subject, patterns: Sequence[str] | None) -> dict[str, tuple[str, Int[Tensor, " rows"]]]:
    """Split the fused matrices of which `patterns` choose a piece. Returns each piece's matrix, and its rows there."""
    patterns = [patterns] if isinstance(patterns, str) else patterns or ["*"]
    pieces: dict[str, tuple[str, Tensor]] = {}
    layers = subject.matrices()
    for name, rows in find_fused(subject).items():
        own = {f"{name}.{role}": (name, indices) for role, indices in rows.items()}
        if any(matches(piece, pattern) for piece in own for pattern in patterns) and is_plain(layers[name]):
            subject.net.set_submodule(name, SplitLinear(layers[name], rows))
            pieces |= own
    return pieces


def find_fused(subject: Subject) -> dict[str, Rows]:
    """For each fused matrix, the rows of its queries, keys and values."""
    fused: dict[str, Rows] = {}
    for name, (reaches_later, acts_alone) in _effects(subject).items():
        roles = {"q": ~reaches_later & ~acts_alone, "k": reaches_later & ~acts_alone, "v": reaches_later & acts_alone}
        q, k, v = (int(rows.sum()) for rows in roles.values())
        if q >= k == v > 0 and q + k + v == len(acts_alone):
            fused[name] = {role: rows.nonzero()[:, 0].cpu() for role, rows in roles.items()}
    return fused


def _effects(subject: Subject) -> dict[str, tuple[Bool[Tensor, " d_out"], Bool[Tensor, " d_out"]]]:
    """The two columns of the table above, for each wide matrix, from one backward pass.

    The blocks are cut apart, and the matrices' outputs replaced by noise, since sharp attention would hide the keys.
    """
    generator = torch.Generator().manual_seed(0)
    outputs: dict[str, Tensor] = {}
    streams: list[Tensor] = []

    def noise(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=generator).to(like)

    def replace(name: str, layer: nn.Module, inputs: object, y: Tensor) -> Tensor:
        outputs[name] = y - y.detach() + 0.1 * noise(y)
        return outputs[name]

    def cut(stream: Tensor) -> Tensor:
        streams.append(stream)
        return noise(stream).requires_grad_()

    with contextlib.ExitStack() as probes, torch.inference_mode(False), torch.enable_grad():
        for name, layer in subject.matrices().items():
            if len(weight_of(layer)) > subject.hidden_size:
                probes.enter_context(layer.register_forward_hook(functools.partial(replace, name)))
        for number in range(subject.num_layers + 1):
            if number not in subject.skipped_layers:
                probes.enter_context(subject.editing(number, cut))
        probes.enter_context(sdpa_kernel(SDPBackend.MATH))  # its zeros are exact
        subject.residual(subject.num_layers, torch.zeros(2 * TRIALS, TOKENS, dtype=torch.long))
        read = [torch.cat([stream[:TRIALS, -1], stream[TRIALS:, 0]]) for stream in streams[1:]]
        shaped = {
            name: y for name, y in outputs.items() if y.requires_grad and y.shape[:-1].numel() == 2 * TRIALS * TOKENS
        }
        if not shaped:
            return {}
        slopes = torch.autograd.grad(read, list(shaped.values()), list(map(noise, read)), materialize_grads=True)
    moves = {
        name: slope.reshape(2, TRIALS, TOKENS, -1).ne(0).any(1) for name, slope in zip(shaped, slopes, strict=True)
    }
    return {name: (at_last[:-1].any(0), at_first[0]) for name, (at_last, at_first) in moves.items()}
