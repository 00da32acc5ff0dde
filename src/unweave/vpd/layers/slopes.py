"""Gradients at the outputs of decomposed matrices, and what they tell of each subcomponent's effect."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from unweave.core.subject.frozen import Frozen
from unweave.vpd.layers.components import DecomposedLinear, clip_factors, watching

GRADIENT_CLIP = 10.0  # times the batch's median norm
LEAST_AGREEMENT = 0.6  # the cosine between the effects that two halves of the text give


def inputs_and_slopes(
    subject: Frozen, parts: Sequence[DecomposedLinear], batch: Tensor, loss: Callable[[Tensor], Tensor]
) -> Iterator[tuple[str, Float[Tensor, "tokens d_in"], Float[Tensor, "tokens d_out"]]]:
    """Each matrix's inputs, and the gradients at its outputs of a `loss` of the final states. Outliers are clipped."""
    with torch.enable_grad(), watching(parts) as (inputs, outputs):
        total = loss(subject(batch))
    slopes = torch.autograd.grad(total, [outputs[part.name] for part in parts], materialize_grads=True)
    for part, slope in zip(parts, slopes, strict=True):
        slope = slope.flatten(0, -2).float()
        norms = slope.norm(dim=1, keepdim=True)
        yield (
            part.name,
            inputs[part.name].flatten(0, -2).float(),
            slope * clip_factors(norms, GRADIENT_CLIP * norms.median()),
        )


@torch.no_grad()
def mean_effects(
    subject: Frozen, parts: Sequence[DecomposedLinear], batches: Iterable[Tensor]
) -> Float[Tensor, "total width"]:
    """How adding each U[c] at a token moves that token's final state, to first order and on average.

    With noise ε as the gradient of the final states, the mean of slope·εᵀ is the mean Jacobian. An effect that two
    halves of the text disagree on, as that of a query or a key, is given as 0.
    """
    generator, noise = torch.Generator().manual_seed(0), [torch.empty(0)]
    halves: list[dict[str, Any]] = [defaultdict(int), defaultdict(int)]

    def projection(states: Tensor) -> Tensor:
        noise[0] = torch.randn(states.shape, generator=generator).flatten(0, -2)
        return (states.flatten(0, -2) * noise[0].to(states)).sum()

    for jacobians, rows in zip(itertools.cycle(halves), (half for batch in batches for half in batch.chunk(2))):
        for name, _, slope in inputs_and_slopes(subject, parts, rows, projection):
            jacobians[name] += slope.T @ noise[0].to(slope)
    first, second = (torch.cat([(part.U @ half[part.name]).cpu() for part in parts]) for half in halves)
    return (first + second) * (F.cosine_similarity(first, second) >= LEAST_AGREEMENT)[:, None]
