"""The losses, one equation each. The adversarial loss is `GatedBatch.kl` at an adversary's sources."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.compiling import fusible
from unweave.vpd.layers.components import relative_size
from unweave.vpd.layers.gates import penalized_importance
from unweave.vpd.masks import GatedBatch, Sources


def delta_loss(deltas: Iterable[Tensor]) -> Tensor:
    """Σ Δ² / the number of decomposed weights. In SPD, which has no Δ channel, this is faithfulness."""
    deltas = list(deltas)
    total = torch.stack([delta.square().sum().to(deltas[0].device) for delta in deltas]).sum()
    return total / sum(delta.numel() for delta in deltas)


def relative_delta_loss(deltas: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> Tensor:
    """The mean over matrices of ‖Δ‖² / ‖W‖²."""
    sizes = [relative_size(delta, weights[name]) for name, delta in deltas.items()]
    return torch.stack([size.to(sizes[0].device) for size in sizes]).mean()


def stochastic_loss(batch: GatedBatch, sources: Sources, subset: Tensor | None = None) -> Tensor:
    """KL with m = g + (1 − g)r in every matrix, or in each token's `subset` of them."""
    return batch.kl(*batch.masks(sources, subset))


def layerwise_loss(batch: GatedBatch, sources: Sources) -> Tensor:
    """The mean over matrices of the KL with that one masked and the others whole."""
    masks, delta_masks = batch.masks(sources)
    return torch.stack([batch.kl({name: mask}, delta_masks) for name, mask in masks.items()]).mean()


@fusible
def _removable_energy(a: Float[Tensor, "batch seq total"], g: Tensor) -> Float[Tensor, " total"]:
    return ((1 - g.float()) * a.float()).square().mean((0, 1))


def size_loss(
    a: Float[Tensor, "batch seq total"], g: Tensor, writes: Sequence[Tensor], fishers: Sequence[Tensor]
) -> Float[Tensor, ""]:
    """Σ_c E[((1 − g)·a_c)²]·u_cᵀFu_c: twice the second-order KL of removing each subcomponent alone, summed.

    Large parts that cancel each other are harmless under masks that treat them alike, and costly here.
    """
    costs = [((U @ F.to(U)) * U).sum(1, dtype=torch.float32).to(a.device) for U, F in zip(writes, fishers, strict=True)]
    return (_removable_energy(a, g) * torch.cat(costs).clamp(min=0)).sum()


@fusible
def usage(z: Float[Tensor, "batch seq total"], p: Float[Tensor, ""]) -> Float[Tensor, " total"]:
    """s_c = Σ_bt (ĝ + 1e-12)^p."""
    # One logarithm and one exponential serve both passes. `pow` is slower, and runs in each.
    return (p * (penalized_importance(z.float()) + 1e-12).log()).exp().sum((0, 1))


def importance_loss(s: Float[Tensor, " total"], tokens: int) -> Tensor:
    """Σ_c s_c / BT: few subcomponents should matter at a token."""
    return s.sum() / tokens


def frequency_loss(s: Float[Tensor, " total"], tokens: int, reference: int | None = None) -> Tensor:
    """Σ_c f_c·log₂(1 + N·f_c) with f = s / BT over the global batch: a subcomponent should matter at few tokens.

    N is `reference`. The paper has N = BT, which makes the loss grow with the batch.
    """
    f = s / tokens
    return (f * torch.log2(1 + (reference or tokens) * f)).sum()
