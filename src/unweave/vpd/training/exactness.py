"""Keeping VU equal to W throughout training, in place of a loss on Δ.

With C above W's smaller dimension, the factor on the shorter side has a pseudo-inverse A, and adding AΔ to the
other removes Δ. `restore` does that after each step. `project_gradients` gives the gradient of the loss as a
function of the restored factors, so that a step does not head for what will be undone.
"""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.subject.outliers import is_usual
from unweave.vpd.components import DecomposedLinear
from unweave.vpd.modeling import VPDDecomposition

RIDGE = 1e-7


def has_room(part: DecomposedLinear) -> bool:
    """With no subcomponent to spare, a factor can be as close to singular as W is."""
    return len(part.U) > min(part.W.shape)


def _short_side_first(V: Tensor, U: Tensor) -> tuple[Float[Tensor, "short C"], Float[Tensor, "C long"]]:
    """Views, so that changing them changes V and U."""
    return (V, U) if len(V) <= U.shape[1] else (U.T, V.T)


def _solve(A: Tensor, right: Tensor, ridge: float) -> Tensor:
    """For a positive semi-definite A."""
    A = A + (ridge * A.diagonal().mean() + 1e-30) * torch.eye(len(A), device=A.device)
    return torch.linalg.solve_ex(A, right).result


@torch.no_grad()
def restore(part: DecomposedLinear, W: Float[Tensor, "d_out d_in"]) -> None:
    """U ← U + Vᵀ(VVᵀ)⁻¹Δᵀ, or its mirror image if the output is the shorter side."""
    V, U = _short_side_first(part.V, part.U)
    delta = (W.T if V is part.V else W).float() - V @ U
    U += _solve(V @ V.T, V, RIDGE).T @ delta


@torch.no_grad()
def project_gradients(part: DecomposedLinear) -> None:
    """With P = (VVᵀ)⁻¹V·∇U: ∇U ← ∇U − VᵀP and ∇V ← ∇V − PUᵀ."""
    if part.V.grad is not None and part.U.grad is not None:
        (V, U), (dV, dU) = _short_side_first(part.V, part.U), _short_side_first(part.V.grad, part.U.grad)
        P = _solve(V @ V.T, V, RIDGE) @ dU
        dU -= V.T @ P
        dV -= P @ U.T


@torch.no_grad()
def centre(part: DecomposedLinear, W: Tensor, mean: Float[Tensor, " d_in"], moment: Float[Tensor, "d_in d_in"]) -> None:
    """Give subcomponent 0 the matrix's mean output, so that the others' activations average 0.

    It reads v, the best linear estimate of the constant 1. Ablating the others then leaves the mean in place.
    """
    v = _solve(moment, mean, 1e-3)
    v, u = v / (v @ mean), W.float() @ mean
    balance = (u.norm() / v.norm()).sqrt()
    if balance.isfinite() and balance > 0:
        part.V.sub_(v[:, None] * (mean @ part.V))
        part.V[:, 0], part.U[0] = v * balance, u / balance
        restore(part, W)


@torch.no_grad()
def input_moments(model: VPDDecomposition, batches: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """E[x] and E[xxᵀ] of each decomposed matrix's input, without the header and without outliers."""
    totals: dict[int, Tensor] = {}
    for batch in batches:
        for i, x in enumerate(model.clean_pass(batch)[1]):
            x = x[:, len(model.header) :].flatten(0, 1).float()
            x = torch.nn.functional.pad(x[is_usual(x)], (0, 1), value=1)
            totals[i] = totals.get(i, 0) + x.T @ x
    return [(total[-1, :-1] / total[-1, -1], total[:-1, :-1] / total[-1, -1]) for total in totals.values()]
