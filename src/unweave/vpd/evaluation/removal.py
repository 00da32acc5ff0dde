"""The worst KL from removing one subcomponent wherever its g is 0, with everything else left whole.

Measuring takes a pass for each subcomponent, so two cheap estimates make a shortlist:

- the second-order KL, ½·Σ_t (∂L/∂m_t)², where L is the loss of labels drawn from the subject;
- the energy that is removed, over that of the matrix's output. It finds what saturated attention hides from gradients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.vpd.masks import GatedBatch

SHORTLIST = 6  # from each estimate


class Removal(NamedTuple):
    kl: float
    matrix: str
    unit: int


def worst_removal(batches: Sequence[GatedBatch], shortlist: int = SHORTLIST) -> Removal:
    names = batches[0].model.unit_names()
    with torch.random.fork_rng(range(torch.accelerator.device_count())):
        torch.manual_seed(0)
        estimates = sum(torch.stack([_second_order_kl(batch), _relative_energy(batch)]) for batch in batches)
    suspects = torch.as_tensor(estimates).topk(min(shortlist, len(names))).indices.unique().tolist()
    return max(Removal(removal_kl(batches, *names[index]), *names[index]) for index in suspects)


@torch.no_grad()
def removal_kl(batches: Sequence[GatedBatch], matrix: str, unit: int) -> float:
    total = 0.0
    for batch in batches:
        g = batch.model.split(batch.g)[matrix]
        mask = torch.ones_like(g)
        mask[..., unit] = g[..., unit] > 0
        total += float(batch.kl({matrix: mask}, {matrix: torch.ones_like(g[..., 0])})) * len(batch)
    return total / sum(map(len, batches))


def _second_order_kl(batch: GatedBatch) -> Float[Tensor, " total"]:
    whole = torch.ones_like(batch.g, requires_grad=True)
    with torch.enable_grad():
        masks = batch.model.split(whole)
        deltas = dict.fromkeys(masks, torch.ones_like(batch.g[..., 0])) if batch.use_delta else {}
        loss = batch.model.subject.head.fisher_loss(batch.detached().states(masks, deltas))
    (slope,) = torch.autograd.grad(loss, whole)
    return (slope.float() * (batch.g <= 0)).square().sum((0, 1)) / 2


@torch.no_grad()
def _relative_energy(batch: GatedBatch) -> Float[Tensor, " total"]:
    model, shares = batch.model, []
    inputs = model.clean_pass(batch.input_ids)[1]
    for x, (V, U), g in zip(inputs, batch.factors.values(), model.split(batch.g).values(), strict=True):
        a = x.to(V) @ V
        removed = (a.to(g) * (g <= 0)).float().square().mean((0, 1)) * U.to(g).float().square().sum(1)
        spread = (a @ U).float().var((0, 1), correction=0).sum()
        shares.append(removed / spread.to(g.device).clamp(min=1e-20))
    return torch.cat(shares)
