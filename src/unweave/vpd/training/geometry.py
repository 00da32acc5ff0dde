"""What a matrix's inputs look like, and what a change in its output costs, as in K-FAC."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.products import FastProducts
from unweave.core.subject.outliers import is_usual
from unweave.vpd.layers.slopes import inputs_and_slopes
from unweave.vpd.modeling import VPDDecomposition

GROUP_BYTES = 2**31  # the matrices whose statistics fit in this share their passes over the text


class Geometry(NamedTuple):
    """A change δ in the matrix's output costs about ½·δᵀFδ nats."""

    mean: Float[Tensor, " d_in"]  # E[x], without attention sinks
    moment: Float[Tensor, "d_in d_in"]  # E[xxᵀ]
    fisher: Float[Tensor, "d_out d_out"]  # F


def geometries(model: VPDDecomposition, batches: Sequence[Tensor]) -> Iterator[tuple[str, Geometry]]:
    """Each decomposed matrix's geometry. The same batches always give the same result."""
    for names in _groups(model):
        parts = [model.components[name] for name in names]
        totals: dict[str, Geometry] = {}
        with torch.random.fork_rng(devices=range(torch.accelerator.device_count())), FastProducts():
            torch.manual_seed(0)
            for batch in batches:
                for name, x, slope in inputs_and_slopes(model.masked, parts, batch, model.subject.head.fisher_loss):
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


def _add(totals: dict[str, Geometry], name: str, x: Tensor, slope: Tensor, weight: float) -> None:
    if name not in totals:
        d_in, d_out = x.shape[1], slope.shape[1]
        totals[name] = Geometry(x.new_zeros(d_in), x.new_zeros(d_in, d_in), x.new_zeros(d_out, d_out))
    totals[name].mean.add_(x[is_usual(x)].mean(0), alpha=weight)
    totals[name].moment.add_(x.T @ x, alpha=weight / len(x))
    totals[name].fisher.add_(slope.T @ slope, alpha=weight / len(x))
