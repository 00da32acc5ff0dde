"""Keeping VU equal to W throughout training, in place of a loss on Δ.

With C above W's smaller dimension, the factor on the shorter side has a pseudo-inverse A, and adding AΔ to the
other removes Δ. `restore` does that after each step. `project_gradients` gives the gradient of the loss as a
function of the restored factors, so that a step does not head for what will be undone.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.fast.products import product, stacks
from unweave.vpd.layers.components import DecomposedLinear

RIDGE = 1e-12


def has_room(part: DecomposedLinear) -> bool:
    """With no subcomponent to spare, a factor can be as close to singular as W is."""
    return len(part.U) > min(part.W.shape)


def precise(tensor: Tensor) -> Tensor:
    """In float64, which Apple's GPUs lack."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


class ExactFactors:
    """Matrices of one shape. The equations are for a short input side, and are mirrored for a short output side."""

    def __init__(self, parts: Sequence[DecomposedLinear], weights: Sequence[Float[Tensor, "d_out d_in"]]) -> None:
        self.reads: list[Tensor] = [part.V for part in parts]
        self.writes: list[Tensor] = [part.U for part in parts]
        self.weights = list(weights)
        self.is_mirrored = len(parts[0].V) > parts[0].U.shape[1]
        self._inverse: Float[Tensor, "stack short C"] | None = None  # (VVᵀ)⁻¹V, until V next changes

    @torch.no_grad()
    def restore(self) -> None:
        """U ← U + Vᵀ(VVᵀ)⁻¹Δᵀ."""
        V, U = self._stacked(self.reads, self.writes)
        W = torch.stack(self.weights).float()
        self._inverse = _left_solved(V)
        U += product(self._inverse.mT, (W if self.is_mirrored else W.mT) - product(V, U))
        self._unstack(V, U, self.reads, self.writes)

    @torch.no_grad()
    def project_gradients(self) -> None:
        """With P = (VVᵀ)⁻¹V·∇U: ∇U ← ∇U − VᵀP and ∇V ← ∇V − PUᵀ."""
        gradients = [[_gradient(factor) for factor in side] for side in (self.reads, self.writes)]
        (V, U), (dV, dU) = self._stacked(self.reads, self.writes), self._stacked(*gradients)
        P = product(_left_solved(V) if self._inverse is None else self._inverse, dU)
        dU -= product(V.mT, P)
        dV -= product(P, U.mT)
        self._unstack(dV, dU, *gradients)

    def _stacked(
        self, reads: list[Tensor], writes: list[Tensor]
    ) -> tuple[Float[Tensor, "stack short C"], Float[Tensor, "stack C long"]]:
        return self._mirrored(torch.stack(reads), torch.stack(writes))

    def _unstack(self, V: Tensor, U: Tensor, reads: list[Tensor], writes: list[Tensor]) -> None:
        V, U = self._mirrored(V, U)
        torch._foreach_copy_([*reads, *writes], [*V, *U])

    def _mirrored(self, V: Tensor, U: Tensor) -> tuple[Tensor, Tensor]:
        return (U.mT, V.mT) if self.is_mirrored else (V, U)


def exact_factors(parts: Iterable[DecomposedLinear], weights: Mapping[str, Tensor]) -> list[ExactFactors]:
    groups = stacks(parts, key=lambda part: (part.V, part.U))
    return [ExactFactors(group, [weights[part.name] for part in group]) for group in groups]


def _gradient(factor: Tensor) -> Tensor:
    return torch.zeros_like(factor) if factor.grad is None else factor.grad


def _left_solved(V: Float[Tensor, "stack short C"]) -> Float[Tensor, "stack short C"]:
    """(VVᵀ)⁻¹V. A nearly square V needs float64, because VVᵀ squares its condition number."""
    exact = precise(V)
    gram = exact @ exact.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += RIDGE * diagonal.sum(1, keepdim=True) + 1e-30
    L = torch.linalg.cholesky_ex(gram).L
    # Two triangular solves, since `cholesky_solve` makes a GPU wait for the host.
    return torch.linalg.solve_triangular(L.mT, torch.linalg.solve_triangular(L, exact, upper=False), upper=True).to(V)
