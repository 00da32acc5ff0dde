"""Steering a run by scaling the weights of its minimality losses: by a budget on the damage, or to a wanted L0.

Both are PI controllers on the logarithm of the scale. Their state stays on the device, so no step waits for it.
"""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

PROPORTIONAL, INTEGRAL = 1.0, 20.0
LIMIT = 7.0  # on the logarithm of the scale
# L0 falls fast by itself at first. From START to END of the run, it is led along a geometric path to the target.
START, END = 0.05, 0.45
SMOOTHING = 0.1  # the weight of each step's KL, which comes from a few rows
ATTACK_GAIN = 0.3  # an attack's KL grows much faster than the KL with m = g


class Steering:
    """`state` holds a figure of the controller's own, the summed error, the log of the scale, and maybe more."""

    def __init__(self, state: Tensor, steps: int) -> None:
        self.state, self.steps = state, steps

    @property
    def scale(self) -> Float[Tensor, ""]:
        return self.state[2].exp()

    def update(self, figures: Mapping[str, Tensor], step: int) -> None:
        raise NotImplementedError

    def _push(self, error: Float[Tensor, ""]) -> None:
        """A positive error asks for more sparsity."""
        error = error.clamp(-1, 1)
        self.state[1] = (self.state[1] + INTEGRAL * error / self.steps).clamp(-LIMIT, LIMIT)
        self.state[2] = self.state[1] + PROPORTIONAL * error


class ToL0(Steering):
    def __init__(self, target: float, steps: int, device: torch.device) -> None:
        super().__init__(torch.zeros(3, device=device), steps)  # first, log L0 at START
        self.target = target

    def update(self, figures: Mapping[str, Tensor], step: int) -> None:
        excess, progress = (figures["l0"] / self.target).clamp(min=1e-3).log(), step / self.steps
        if progress <= START:
            self.state[0] = excess
        else:
            self._push(excess - self.state[0].clamp(min=0) * max(0.0, (END - progress) / (END - START)))


class ByBudget(Steering):
    """Holds the KL with m = g at an allowance: `kl_budget`, or less while attacks pass `attack_budget`."""

    def __init__(
        self, kl_budget: float, attack_budget: float | None, steps: int, device: torch.device, first_scale: float = 1.0
    ) -> None:
        push = math.log(first_scale)
        state = [kl_budget, push, push, kl_budget]  # the KL comes first, and the allowance last
        super().__init__(torch.tensor(state, device=device), steps)
        self.kl_budget, self.attack_budget = kl_budget, attack_budget

    def update(self, figures: Mapping[str, Tensor], step: int) -> None:
        kl, allowance = self.state[0], self.state[3]
        kl.lerp_(figures["gated_kl"], SMOOTHING)
        if self.attack_budget and "attacked_kl" in figures:
            room = (self.attack_budget / figures["attacked_kl"].clamp(min=1e-6)).clamp(0.25, 4)
            allowance.copy_((kl * room**ATTACK_GAIN).clamp(0.1 * self.kl_budget, self.kl_budget))
        self._push(1 - kl / allowance)
