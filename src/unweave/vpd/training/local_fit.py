"""Decomposing one matrix in closed form, with no masked pass.

1. Subcomponent 0 carries the mean input, and is always on.
2. Whiten the rest of the input by its covariance Σ, and the output by the Fisher matrix F. A change δ in the whitened
   output then costs about ½‖δ‖² nats, in every matrix alike.
3. The singular vectors of Σ^½ Wᵀ F^½ are the other subcomponents. Their activations are uncorrelated and their
   outputs orthogonal, so none cancels another, and removing several costs the sum of their costs.
4. A subcomponent's size at a token is |a|·‖F^½ u‖. It is on where that passes a threshold that all matrices share.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from unweave.vpd.layers.components import DecomposedLinear
from unweave.vpd.training.exactness import precise
from unweave.vpd.training.geometry import Geometry

DAMPING = 1e-2  # of the median eigenvalue
LEAST_CONSTANT = 0.5  # the mean gets a subcomponent if the inputs explain this share of a constant
MEAN_SIZE = 1e4  # above any threshold
TINY = 1e-20


@torch.no_grad()
def fit_locally(part: DecomposedLinear, W: Float[Tensor, "d_out d_in"], geometry: Geometry) -> Float[Tensor, " C"]:
    """Set V and U, and return each subcomponent's size for each unit of its activation.

    VU equals W if C is above W's smaller dimension. With fewer, the smallest subcomponents are left to Δ.
    """
    W, mean, moment, fisher = map(precise, (W, *geometry))
    constant = _constant_reader(mean, moment) if len(part.U) > 1 else None
    centring = torch.eye(len(mean)).to(mean)
    if constant is not None:
        centring -= constant[:, None] * mean
    input_root, input_whitener = _roots(centring.T @ moment @ centring)
    output_root, output_whitener = _roots(fisher)
    reads, sizes, writes = torch.linalg.svd(input_root @ W.T @ output_root, full_matrices=False)

    count = len(part.U) - (constant is not None)
    V = centring @ input_whitener @ _with_spares(reads, count)
    U = (sizes[:, None] * writes @ output_whitener)[:count]
    spares = count - len(U)  # they write nothing yet, and count as the smallest of the others
    lengths = torch.cat([U.norm(dim=1), U.norm(dim=1).min().expand(spares)])
    U, sizes = F.pad(U, (0, 0, 0, spares)), torch.cat([sizes[:count], sizes[-1].expand(spares)])
    if constant is not None:
        V, U = torch.column_stack([constant, V]), torch.vstack([W @ mean, U])
        lengths, sizes = torch.cat([U[:1].norm(dim=1), lengths]), F.pad(sizes, (1, 0), value=MEAN_SIZE)

    balance = (_floored(lengths) / _floored(V.norm(dim=0))).sqrt()  # v and u get equal norms
    part.V.copy_(V * balance)
    part.U.copy_(U / balance[:, None])
    return (sizes.clamp(min=TINY) / balance).to(part.V)


def _constant_reader(mean: Float[Tensor, " d_in"], moment: Tensor) -> Float[Tensor, " d_in"] | None:
    """v such that x·v is the best linear estimate of 1, if that estimate is any good."""
    ridge = 1e-3 * moment.diagonal().median() + TINY
    v = torch.linalg.solve(moment + ridge * torch.eye(len(mean)).to(mean), mean)
    return v / (v @ mean) if v @ mean > LEAST_CONSTANT else None


def _roots(A: Float[Tensor, "d d"]) -> tuple[Tensor, Tensor]:
    """A^½ and A^-½, damped."""
    values, vectors = torch.linalg.eigh(A)
    values = values.clamp(min=0)
    roots = (values + DAMPING * values.median() + 1e-7 * values.mean() + TINY).sqrt()
    return vectors * roots @ vectors.T, vectors / roots @ vectors.T


def _with_spares(columns: Float[Tensor, "d rank"], count: int) -> Float[Tensor, "d count"]:
    """The first `count` of some orthonormal columns. If they are too few, random unit mixtures follow."""
    rank = columns.shape[1]
    mixtures = F.normalize(torch.randn(rank, max(0, count - rank)), dim=0).to(columns)
    return torch.cat([columns[:, :count], columns @ mixtures], 1)


def _floored(norms: Tensor) -> Tensor:
    return norms.clamp(min=1e-3 * float(norms.median()) + TINY)
