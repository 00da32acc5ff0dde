"""Searching for the ablation that hurts most. Both adversaries move the sources r, never the masks."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unweave.vpd.masks import GatedBatch, Sources
from unweave.vpd.modeling import VPDDecomposition

PGD_STEPS, PGD_STEP_SIZE = 20, 0.1  # of the attack that evaluation uses
SHARED_LIFE = 100


def _backward(batch: GatedBatch, sources: Sources, weight: float = 1.0) -> None:
    with torch.enable_grad():
        loss = weight * batch.kl(*batch.masks(sources))
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward(inputs=list(sources))


@torch.no_grad()
def pgd(batches: Sequence[GatedBatch], start: Sources, steps: int, step_size: float | Tensor) -> Sources:
    """r ← clamp(r + step_size·sign(∂KL/∂r), 0, 1), with the KL taken over all of `batches`."""
    batches = [batch.detached() for batch in batches]
    sources = Sources(*(r.clone().requires_grad_() for r in start))
    for _ in range(steps):
        for batch in batches:
            _backward(batch, sources, len(batch) / len(batches[0]))
        for r in sources:
            if r.grad is not None:
                r.add_(r.grad.sign_().mul_(step_size)).clamp_(0, 1)
                r.grad = None
    return Sources(*(r.detach() for r in sources))


class PersistentAdversary:
    """Sources for all the rows of a step, which outlive it and climb the KL with Adam. Each rank has its own.

    In the first `shared` rows, one set of sources serves all tokens, as in the attack of the evaluation. Those climb
    quickly, and the weights soon learn their way round them, so each starts again after SHARED_LIFE steps on average.
    """

    def __init__(self, start: Sources, betas: tuple[float, float], shared: int, batch_size: int) -> None:
        self.sources, self.shared, self.batch_size = start, shared, batch_size
        for r in start:
            r[:shared] = r[:shared, :1].clone()
        # With accumulation, each batch has its own rows. These are views of them, with gradients of their own.
        self.parts = [
            Sources(*(r[first : first + batch_size].detach().requires_grad_() for r in start))
            for first in range(0, len(start.deltas), batch_size)
        ]
        self.optimizer = torch.optim.Adam(
            itertools.chain(*self.parts), betas=betas, maximize=True, fused=True, capturable=start.deltas.is_cuda
        )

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

    def search(self, batch: GatedBatch, part: int, steps: int, lr: Tensor) -> None:
        batch = batch.detached()
        for _ in range(steps):
            _backward(batch, self.parts[part], 1 / len(self.parts))
            self.ascend(lr)

    @torch.no_grad()
    def ascend(self, lr: Tensor, loss_weight: float = 1.0) -> None:
        """One step on the gradient that the last backward pass left, of `loss_weight` times the step's KL."""
        climbing = [(part, r) for part, sources in enumerate(self.parts) for r in sources if r.grad is not None]
        for part, r in climbing:
            slope: Any = r.grad
            if loss_weight != 1:
                slope /= loss_weight
            if (shared := self.shared - part * self.batch_size) > 0:
                slope[:shared] = slope[:shared].sum(1, keepdim=True)
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        for _, r in climbing:
            r.clamp_(0, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"sources": list(self.sources), "optimizer": self.optimizer.state_dict()}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A checkpoint of format 1 has one batch's sources, however many batches a step has."""
        copies = len(self.sources.deltas) // len(state["sources"][0])
        for r, saved in zip(self.sources, state["sources"], strict=True):
            r.copy_(saved.repeat(copies, 1, 1))
        if copies == 1:
            self.optimizer.load_state_dict(state["optimizer"])
