"""What a matrix's inputs look like, and what a change in its output costs, as in K-FAC."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.speed import holding
from unweave.core.subject.outliers import is_usual
from unweave.vpd.components import OVERRIDES
from unweave.vpd.modeling import VPDDecomposition

GRADIENT_CLIP = 10.0  # times the batch's median norm
GROUP_BYTES = 2**31  # the matrices whose statistics fit in this share their passes over the text


class Geometry(NamedTuple):
    """A change δ in the matrix's output costs about ½·δᵀFδ nats."""

    mean: Float[Tensor, " d_in"]  # E[x], without attention sinks
    moment: Float[Tensor, "d_in d_in"]  # E[xxᵀ]
    fisher: Float[Tensor, "d_out d_out"]  # F


def geometries(model: VPDDecomposition, batches: Sequence[Tensor]) -> Iterator[tuple[str, Geometry]]:
    """Each decomposed matrix's geometry. The same batches always give the same result."""
    for names in _groups(model):
        totals: dict[str, Geometry] = {}
        with torch.random.fork_rng(devices=range(torch.accelerator.device_count())):
            torch.manual_seed(0)
            for batch in batches:
                for name, x, slope in _inputs_and_slopes(model, names, batch):
                    _add(totals, name, x, slope, 1 / len(batches))
        yield from ((name, totals.pop(name)) for name in names)


def _groups(model: VPDDecomposition) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    held = 0
    for name, part in model.components.items():
        size = 4 * sum(side**2 for side in part.W.shape)
        if groups[-1] and held + size > GROUP_BYTES:
            groups.append([])
            held = 0
        groups[-1].append(name)
        held += size
    return groups


def _inputs_and_slopes(
    model: VPDDecomposition, names: list[str], batch: Tensor
) -> Iterator[tuple[str, Float[Tensor, "tokens d_in"], Float[Tensor, "tokens d_out"]]]:
    """Each matrix's inputs, and the gradients at its outputs of the loss of labels drawn from the subject."""
    inputs, outputs = {}, {}

    def record(name: str, x: Tensor) -> Tensor:
        inputs[name], outputs[name] = x.detach(), model.components[name].layer(x).requires_grad_()
        return outputs[name].clone()

    with torch.enable_grad(), holding(OVERRIDES, {name: functools.partial(record, name) for name in names}):
        loss = model.subject.head.fisher_loss(model.masked(batch))
    slopes = torch.autograd.grad(loss, [outputs[name] for name in names], materialize_grads=True)
    for name, slope in zip(names, slopes, strict=True):
        yield name, inputs[name].flatten(0, -2).float(), slope.flatten(0, -2).float()


def _add(totals: dict[str, Geometry], name: str, x: Tensor, slope: Tensor, weight: float) -> None:
    if name not in totals:
        d_in, d_out = x.shape[1], slope.shape[1]
        totals[name] = Geometry(x.new_zeros(d_in), x.new_zeros(d_in, d_in), x.new_zeros(d_out, d_out))
    norms = slope.norm(dim=1, keepdim=True)
    ceiling = GRADIENT_CLIP * norms.median()
    slope = slope * torch.where((norms > ceiling) & (ceiling > 0), ceiling / norms, 1)
    totals[name].mean.add_(x[is_usual(x)].mean(0), alpha=weight)
    totals[name].moment.addmm_(x.T, x, alpha=weight / len(x))
    totals[name].fisher.addmm_(slope.T, slope, alpha=weight / len(x))
