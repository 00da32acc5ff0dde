"""Keeping VU equal to W throughout training, in place of a loss on Δ.

With C above W's smaller dimension, the factor on the shorter side has a pseudo-inverse A, and adding AΔ to the
other removes Δ. `restore` does that after each step. `project_gradients` gives the gradient of the loss as a
function of the restored factors, so that a step does not head for what will be undone.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.vpd.layers.components import DecomposedLinear

RIDGE = 1e-12


def has_room(part: DecomposedLinear) -> bool:
    """With no subcomponent to spare, a factor can be as close to singular as W is."""
    return len(part.U) > min(part.W.shape)


def precise(tensor: Tensor) -> Tensor:
    """In float64, which Apple's GPUs lack."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


class ExactFactors:
    """One matrix's V and U. The equations are for a short input side, and are mirrored for a short output side."""

    def __init__(self, part: DecomposedLinear, W: Float[Tensor, "d_out d_in"]) -> None:
        self.part, self.W = part, W
        self._inverse: Float[Tensor, "short C"] | None = None  # (VVᵀ)⁻¹V, until V next changes

    @torch.no_grad()
    def restore(self) -> None:
        """U ← U + Vᵀ(VVᵀ)⁻¹Δᵀ."""
        V, U = _short_side_first(self.part.V, self.part.U)
        self._inverse = _left_solved(V)
        U += self._inverse.T @ ((self.W.T if V is self.part.V else self.W).float() - V @ U)

    @torch.no_grad()
    def project_gradients(self) -> None:
        """With P = (VVᵀ)⁻¹V·∇U: ∇U ← ∇U − VᵀP and ∇V ← ∇V − PUᵀ."""
        part = self.part
        if part.V.grad is not None and part.U.grad is not None:
            (V, U), (dV, dU) = _short_side_first(part.V, part.U), _short_side_first(part.V.grad, part.U.grad)
            P = (_left_solved(V) if self._inverse is None else self._inverse) @ dU
            dU -= V.T @ P
            dV -= P @ U.T


def _short_side_first(V: Tensor, U: Tensor) -> tuple[Float[Tensor, "short C"], Float[Tensor, "C long"]]:
    """Views, so that changing them changes V and U."""
    return (V, U) if len(V) <= U.shape[1] else (U.T, V.T)


def _left_solved(V: Float[Tensor, "short C"]) -> Float[Tensor, "short C"]:
    """(VVᵀ)⁻¹V. A nearly square V needs float64, because VVᵀ squares its condition number."""
    exact = precise(V)
    gram = exact @ exact.T
    gram.diagonal().add_(RIDGE * gram.trace() + 1e-30)
    return torch.cholesky_solve(exact, torch.linalg.cholesky_ex(gram).L).to(V)
