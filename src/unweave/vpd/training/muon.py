"""Muon for matrices and AdamW for the rest, as the one optimiser that the Trainer expects."""

from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.precision import has_fast_bf16
from unweave.core.fast.products import stacks

USUAL_ENTRY = 1 / 30  # a relative matrix with entries of this mean size moves like the others
FULL_STEP_SIDE = 160  # a relative matrix whose shorter side is longer than this takes smaller steps


def orthogonalize(x: Float[Tensor, "stack short long"], steps: int = 5) -> Tensor:
    """Newton-Schulz iterations, which move every singular value close to 1."""
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _is_wide(matrix: Tensor) -> bool:
    return matrix.shape[0] <= matrix.shape[1]


def relative_scale(weight: Tensor) -> Float[Tensor, ""]:
    """A small batch says little about a wide matrix, and full steps of its noise would undo the local fit."""
    return weight.abs().mean() / USUAL_ENTRY * min(1, FULL_STEP_SIDE / min(weight.shape)) ** 2


class MuonAdamW(torch.optim.AdamW):
    """Groups with `muon=True` get Muon.

    `torch.optim.Muon` takes matrices only, and iterates on each alone. A decomposition has many small ones, so
    here those of one shape go together. Updates are scaled to AdamW's size, so one learning rate serves both.
    Those of the `relative` matrices are also scaled by the size of their entries, so that it serves any subject.
    That size is taken once, at the start: steps that grew with the weights would grow without bound.
    """

    momentum = 0.95

    def __init__(self, groups: list[dict[str, Any]], relative: Iterable[Tensor] = (), **options: Any) -> None:
        super().__init__(groups, **options)
        self.relative = set(relative)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            loss = super().step(closure)
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("muon"):
                self._muon(group)
        return loss

    def _muon(self, group: dict[str, Any]) -> None:
        for weights in stacks([weight for weight in group["params"] if weight.grad is not None], key=lambda w: [w]):
            updates = self._directions(weights)
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates.unbind(), alpha=-group["lr"] * 0.2 * max(weights[0].shape) ** 0.5)

    def _directions(self, weights: list[Tensor]) -> Float[Tensor, "stack rows columns"]:
        """Nesterov momentum, orthogonalised and scaled."""
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a step count in every state that it loads
                self.state[weight] |= {"step": torch.zeros(()), "velocity": torch.zeros_like(weight)}
                self.state[weight]["scale"] = relative_scale(weight)
        gradients: list[Any] = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - self.momentum)
        updates = torch.stack(torch._foreach_lerp(gradients, velocities, self.momentum))
        updates = updates.bfloat16() if has_fast_bf16(updates.device) else updates
        updates = orthogonalize(updates) if _is_wide(weights[0]) else orthogonalize(updates.mT).mT
        one = weights[0].new_ones(())
        scales = torch.stack([self.state[weight]["scale"] if weight in self.relative else one for weight in weights])
        return (updates * scales[:, None, None]).contiguous()
