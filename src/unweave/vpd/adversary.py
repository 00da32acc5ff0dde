"""Searching for the ablation that hurts most. Both adversaries move the sources r, never the masks."""

from collections.abc import Sequence
from typing import Any

import torch

from unweave.vpd.masks import Sources, Trial
from unweave.vpd.modeling import VPDDecomposition


def _backward(trial: Trial, sources: Sources, weight: float = 1.0) -> None:
    with torch.enable_grad():
        loss = weight * trial.kl(*trial.masks(sources))
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward(inputs=list(sources))


@torch.no_grad()
def pgd(trials: Sequence[Trial], start: Sources, steps: int, step_size: float) -> Sources:
    """r ← clamp(r + step_size·sign(∂KL/∂r), 0, 1), with the KL taken over all of `trials`."""
    trials = [trial.detached() for trial in trials]
    sources = Sources(*(r.clone().requires_grad_() for r in start))
    for _ in range(steps):
        for trial in trials:
            _backward(trial, sources, len(trial.input_ids) / len(trials[0].input_ids))
        for r in sources:
            if r.grad is not None:
                r.add_(r.grad.sign_(), alpha=step_size).clamp_(0, 1)
                r.grad = None
    return Sources(*(r.detach() for r in sources))


class PersistentAdversary:
    """Sources that outlive the batch, and climb the KL with Adam. Each rank has its own."""

    def __init__(self, start: Sources, betas: tuple[float, float]) -> None:
        self.sources = Sources(*(r.requires_grad_() for r in start))
        self.optimizer = torch.optim.Adam(self.sources, betas=betas, maximize=True, fused=True)

    @torch.no_grad()
    def redraw(self, model: VPDDecomposition, first: int) -> None:
        """Make the rows from `first` on random again, so that one pass serves the stochastic loss too."""
        rows, tokens, _ = self.sources.deltas.shape
        for r, fresh in zip(self.sources, Sources.uniform(model, rows - first, tokens), strict=True):
            r[first:] = fresh

    def search(self, trial: Trial, steps: int, lr: float) -> None:
        trial = trial.detached()
        for _ in range(steps):
            _backward(trial, self.sources)
            self.ascend(lr)

    @torch.no_grad()
    def ascend(self, lr: float, loss_scale: float = 1.0) -> None:
        """One step on the gradient that the last backward pass left, of `loss_scale` times the KL."""
        for r in self.sources:
            if r.grad is not None and loss_scale != 1:
                r.grad /= loss_scale
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        for r in self.sources:
            r.clamp_(0, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"sources": [r.detach() for r in self.sources], "optimizer": self.optimizer.state_dict()}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for r, saved in zip(self.sources, state["sources"], strict=True):
            r.copy_(saved)
        self.optimizer.load_state_dict(state["optimizer"])
