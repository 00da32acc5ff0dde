"""Held-out figures of a decomposition. Any one of them can hide a broken run, so they come together."""

from collections.abc import Callable

import torch
from jaxtyping import Int
from torch import Tensor

from unweave.vpd.adversary import pgd
from unweave.vpd.masks import Sources, Trial
from unweave.vpd.modeling import VPDDecomposition

PGD_STEPS, PGD_STEP_SIZE = 20, 0.1


@torch.no_grad()
def decomposition_metrics(
    model: VPDDecomposition, windows: Int[Tensor, "windows seq"], batch_size: int, use_delta: bool
) -> dict[str, float]:
    """L0, and the KL with m = g, with all ones, with all zeros (the control) and under attack.

    The attack moves one set of sources for all rows and positions, so the batch size does not affect it.
    """
    trials = [Trial(model, ids, use_delta) for ids in windows.split(batch_size)]
    for trial in trials:  # one copy of U and V for all, and no z
        trial.factors, trial.z = trials[0].factors, trial.g

    def mean(measure: Callable[[Trial], Tensor]) -> float:
        return sum(float(measure(trial)) * len(trial.input_ids) for trial in trials) / len(windows)

    start = Sources.uniform(model, 1, 1, torch.Generator().manual_seed(0))
    worst = pgd(trials, start, PGD_STEPS, PGD_STEP_SIZE)
    return {
        "l0": mean(Trial.l0),
        "subcomponents": sum(model.sizes.values()),
        "kl_importance_masked": mean(lambda trial: trial.kl(model.split(trial.g), {})),
        "kl_unmasked": mean(lambda trial: trial.kl(model.split(torch.ones_like(trial.g)), {})),
        "kl_zero_masked": mean(lambda trial: trial.kl(model.split(torch.zeros_like(trial.g)), {})),
        "kl_pgd20": mean(lambda trial: trial.kl(*trial.masks(worst))),
        "windows": len(windows),
    }
