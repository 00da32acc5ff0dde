"""Steering a run to a wanted L0, by scaling the weights of its minimality losses."""

import torch
from jaxtyping import Float
from torch import Tensor

# L0 falls fast by itself at first. From START to END of the run, it is led along a geometric path to the target.
START, END = 0.2, 0.75
PROPORTIONAL, INTEGRAL = 1.0, 20.0
LIMIT = 7.0  # on the logarithm of the scale


class SparsityControl:
    """A PI controller on log(L0 / wanted). Its state stays on the device, so no step waits for it."""

    def __init__(self, target: float, steps: int, device: torch.device) -> None:
        self.target, self.steps = target, steps
        self.state = torch.zeros(3, device=device)  # log L0 at START, the summed error, and the log of the scale

    @property
    def scale(self) -> Float[Tensor, ""]:
        return self.state[2].exp()

    def update(self, l0: Float[Tensor, ""], step: int) -> None:
        found, progress = (l0 / self.target).clamp(min=1e-3).log(), step / self.steps
        if progress <= START:
            self.state[0] = found
            return
        wanted = self.state[0].clamp(min=0) * max(0.0, (END - progress) / (END - START))
        error = (found - wanted).clamp(-1, 1)
        self.state[1] = (self.state[1] + INTEGRAL * error / self.steps).clamp(-LIMIT, LIMIT)
        self.state[2] = self.state[1] + PROPORTIONAL * error
