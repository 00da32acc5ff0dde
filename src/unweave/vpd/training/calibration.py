"""Moving the gate's threshold as far towards sparsity as the budgets allow, on training text.

Every z gets the same shift. A large enough one turns everything on, which does no damage, so the search always ends
with a decomposition that holds. What training adds is a sparser one.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from unweave.vpd.evaluation.metrics import (
    attacked_kl,
    doubled_passages,
    gated_batches,
    induction,
    masked_kl,
    maskings,
    mean_over,
)
from unweave.vpd.evaluation.removal import worst_removal
from unweave.vpd.layers.gates import importance
from unweave.vpd.masks import GatedBatch, count_active
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.objective import masks_delta
from unweave.vpd.validity import LEAST_INDUCTION_SHARE, MOST_REMOVAL_KL

BATCH_TOKENS = 512
FIRST_STEP, FARTHEST = 0.25, 32.0  # in units of z
RESOLUTION, COSTLY_RESOLUTION, L0_RESOLUTION = 0.02, 0.07, 0.002
# Margins for text that differs from the training text.
REMOVAL_BUDGET, INDUCTION_SHARE = 0.6 * MOST_REMOVAL_KL, LEAST_INDUCTION_SHARE + 0.13
LEAST_INDUCTION = 0.1  # a subject that copies less than this gives too few hits to steer by


def furthest(holds: Callable[[float], bool], start: float, resolution: float, limit: float = FARTHEST) -> float:
    """The largest value up to `limit` at which `holds`, for a condition that holds below some point."""
    low, high, step = -FARTHEST, limit, FIRST_STEP
    probe = start
    while low < probe <= high:  # walk out from the start, in growing steps, until the point is passed
        if holds(probe):
            low, probe = probe, probe + step
        else:
            high, probe = probe, probe - step
        step *= 2
    while high - low > resolution:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


class Calibration:
    """Some training rows, on which thresholds are tried. A threshold t stands for the gate z − t."""

    @torch.no_grad()
    def __init__(self, model: VPDDecomposition, windows: Tensor, args: VPDTrainingArguments) -> None:
        self.model, self.windows, self.args = model, windows, args
        self.rows = self._batches(windows)

    def kl_allowance(self) -> float:
        """`kl_budget`, or that share of the KL with all zeros if that is under 1: one block can matter little."""
        removed = masked_kl(self.rows, maskings()["zero_masked"])
        return max(1e-12, (self.args.kl_budget or 0) * min(1.0, removed))

    def for_l0(self, target: float) -> float:
        """About the lowest threshold at which L0 is under `target`."""

        def is_denser(threshold: float) -> bool:
            return float(mean_over(_at(threshold, self.rows), lambda batch: count_active(batch.g))) >= target

        return furthest(is_denser, 0.0, L0_RESOLUTION) + L0_RESOLUTION

    def for_kl(self) -> float:
        allowance = self.kl_allowance()
        return furthest(lambda threshold: self._kl(threshold, "importance_masked") <= allowance, 0.0, RESOLUTION)

    def for_budgets(self) -> float:
        """The cheap conditions come first. The costly ones can only lower the threshold further."""
        threshold = self.for_kl()
        if self.model.subject.head.loss_name != "kl":
            return threshold
        if (doubled := doubled_passages(self.model, self.windows)) is not None:
            passages = self._batches(doubled)
            threshold = furthest(lambda t: _copies(_at(t, passages)), threshold, RESOLUTION, limit=threshold)
        return furthest(self._withstands, threshold, COSTLY_RESOLUTION, limit=threshold)

    def _withstands(self, threshold: float) -> bool:
        """Half of the rows serve for the costliest checks. Fewer rows make an attack stronger."""
        if self._kl(threshold, "stochastic_masked") > (self.args.kl_budget or 0):
            return False
        half = self.rows[: max(1, len(self.rows) // 2)]
        if self.args.attack_budget and max(attacked_kl(half, seed=0).values()) > self.args.attack_budget:
            return False
        return worst_removal(half).kl <= REMOVAL_BUDGET

    def _kl(self, threshold: float, masking: str) -> float:
        return masked_kl(_at(threshold, self.rows), maskings()[masking])

    def _batches(self, windows: Tensor) -> list[GatedBatch]:
        args = self.args
        use_delta = masks_delta(self.model, args)
        return gated_batches(
            self.model, windows, math.ceil(BATCH_TOKENS / windows.shape[1]), use_delta, args.head_samples
        )


def _at(threshold: float, batches: list[GatedBatch]) -> list[GatedBatch]:
    for batch in batches:
        batch.g = importance(batch.z - threshold)
    return batches


def _copies(passages: list[GatedBatch]) -> bool:
    gated, own = induction(passages).values()
    return own < LEAST_INDUCTION or gated >= INDUCTION_SHARE * own
