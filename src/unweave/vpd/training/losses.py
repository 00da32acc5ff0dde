"""The losses, one equation each. The adversarial loss is `Trial.kl` at an adversary's sources."""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.speed import fusible
from unweave.vpd.gates import penalized_importance
from unweave.vpd.masks import Sources, Trial


def delta_loss(deltas: Iterable[Tensor]) -> Tensor:
    """Σ Δ² / the number of decomposed weights. In SPD, which has no Δ channel, this is faithfulness."""
    deltas = list(deltas)
    total = torch.stack([delta.square().sum().to(deltas[0].device) for delta in deltas]).sum()
    return total / sum(delta.numel() for delta in deltas)


def relative_size(delta: Tensor, W: Tensor) -> Tensor:
    """‖Δ‖² / ‖W‖², which does not depend on the scale of the subject's weights."""
    return delta.square().sum() / W.float().square().sum().clamp(min=1e-12)


def stochastic_loss(trial: Trial, sources: Sources, subset: Tensor | None = None) -> Tensor:
    """KL with m = g + (1 − g)r in every matrix, or in each token's `subset` of them."""
    return trial.kl(*trial.masks(sources, subset))


def layerwise_loss(trial: Trial, sources: Sources) -> Tensor:
    """The mean over matrices of the KL with that one masked and the others whole."""
    masks, delta_masks = trial.masks(sources)
    return torch.stack([trial.kl({name: mask}, delta_masks) for name, mask in masks.items()]).mean()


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
