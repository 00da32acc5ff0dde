"""Searching for the ablation that hurts most. Both adversaries move the sources r, never the masks."""

from collections.abc import Sequence
from typing import Any

import torch

from unweave.vpd.masks import GatedBatch, Sources
from unweave.vpd.modeling import VPDDecomposition

SHARED_LIFE = 100


def _backward(batch: GatedBatch, sources: Sources, weight: float = 1.0) -> None:
    with torch.enable_grad():
        loss = weight * batch.kl(*batch.masks(sources))
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward(inputs=list(sources))


@torch.no_grad()
def pgd(batches: Sequence[GatedBatch], start: Sources, steps: int, step_size: float) -> Sources:
    """r ← clamp(r + step_size·sign(∂KL/∂r), 0, 1), with the KL taken over all of `batches`."""
    batches = [batch.detached() for batch in batches]
    sources = Sources(*(r.clone().requires_grad_() for r in start))
    for _ in range(steps):
        for batch in batches:
            _backward(batch, sources, len(batch) / len(batches[0]))
        for r in sources:
            if r.grad is not None:
                r.add_(r.grad.sign_(), alpha=step_size).clamp_(0, 1)
                r.grad = None
    return Sources(*(r.detach() for r in sources))


class PersistentAdversary:
    """Sources that outlive the batch, and climb the KL with Adam. Each rank has its own.

    In the first `shared` rows, one set of sources serves all tokens, as in the attack of the evaluation. Those climb
    quickly, and the weights soon learn their way round them, so each starts again after SHARED_LIFE steps on average.
    """

    def __init__(self, start: Sources, betas: tuple[float, float], shared: int = 0) -> None:
        self.shared = shared
        for r in start:
            r[:shared] = r[:shared, :1].clone()
        self.sources = Sources(*(r.requires_grad_() for r in start))
        self.optimizer = torch.optim.Adam(self.sources, betas=betas, maximize=True, fused=True)

    @torch.no_grad()
    def redraw(self, model: VPDDecomposition, first: int, gated: int) -> None:
        """Keep the `first` rows, zero the last `gated` ones, and draw the rest again: one pass serves three losses."""
        rows, tokens, _ = self.sources.deltas.shape
        for r, fresh in zip(self.sources, Sources.uniform(model, rows - first - gated, tokens), strict=True):
            r[first : rows - gated] = fresh
            r[rows - gated :] = 0
        if self.shared:
            restarts = torch.rand(self.shared, 1, 1, device=model.subject.device) < 1 / SHARED_LIFE
            for r, fresh in zip(self.sources, Sources.uniform(model, self.shared, 1), strict=True):
                r[: self.shared] = torch.where(restarts, fresh, r[: self.shared])

    def search(self, batch: GatedBatch, steps: int, lr: float) -> None:
        batch = batch.detached()
        for _ in range(steps):
            _backward(batch, self.sources)
            self.ascend(lr)

    @torch.no_grad()
    def ascend(self, lr: float, loss_scale: float = 1.0) -> None:
        """One step on the gradient that the last backward pass left, of `loss_scale` times the KL."""
        for r in self.sources:
            if r.grad is not None and loss_scale != 1:
                r.grad /= loss_scale
            if r.grad is not None and self.shared:
                r.grad[: self.shared] = r.grad[: self.shared].sum(1, keepdim=True)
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
