"""Lowering the importances of a prompt's subcomponents as far as one prediction allows.

The aim is the subject's own log-odds. Aiming at the token's probability would also drop whatever speaks against it,
and overshoot. With m = g alone, a handful of nodes would stay, which fail as soon as anything else moves.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from unweave.vpd.adversary import PGD_STEP_SIZE, PGD_STEPS
from unweave.vpd.analysis.behaviours import logit_difference
from unweave.vpd.layers.gates import importance, penalized_importance
from unweave.vpd.masks import Sources, mask_between
from unweave.vpd.modeling import VPDDecomposition

P, LEARNING_RATE = 0.3, 0.1
DRAWS = 2  # rows with random masks in each step, and as many with an adversary's
ADVERSARY_STEP = 0.2
ATTACKS = 4


class Prediction(NamedTuple):
    """One token's log-odds after a prompt, as a function of the candidates' masks."""

    model: VPDDecomposition
    ids: Int[Tensor, "1 seq"]
    token: int
    against: int | None
    candidates: Int[Tensor, "nodes 2"]  # position, and subcomponent counted over all matrices
    generator: torch.Generator

    def __call__(self, masks: Float[Tensor, "rows nodes"], rest: Sources) -> Float[Tensor, " rows"]:
        """`rest` masks Δ and the subcomponents that are not candidates."""
        model, rows = self.model, len(masks)
        flat = rest.subcomponents.to(masks, copy=True)
        flat[:, self.candidates[:, 0], self.candidates[:, 1]] = masks
        deltas = dict(zip(model.sizes, rest.deltas.unbind(-1), strict=True))
        factors = {name: (V.detach(), U.detach()) for name, (V, U) in model.factors().items()}
        states = model.masked_pass(self.ids.expand(rows, -1), model.split(flat), deltas, factors)[:, -1]
        logits = model.subject.head.logits(states)
        return logit_difference(logits, [self.token] * rows, [self.against] * rows).to(masks.device)

    def random_rest(self, rows: int) -> Sources:
        return Sources.uniform(self.model, rows, self.ids.shape[1], self.generator)

    def random_sources(self, rows: int) -> Float[Tensor, "rows nodes"]:
        return torch.rand(rows, len(self.candidates), generator=self.generator).to(self.candidates.device)


def prune(
    predict: Prediction,
    start: Float[Tensor, " nodes"],
    owners: Int[Tensor, " nodes"],
    aim: float,
    sparsity: float,
    steps: int,
) -> Float[Tensor, " nodes"]:
    """Minimise Huber(log-odds − aim) + λ·Σ ĝ^p over the candidates' z. Those with the same owner share one z.

    One pass serves three kinds of row: the graph alone, random masks, and the masks of a persistent adversary.
    """
    z = start.new_zeros(len(start)).scatter_reduce(0, owners, start, "amax").requires_grad_()
    optimizer = torch.optim.Adam([z], LEARNING_RATE, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(steps, 1), 0.1 * LEARNING_RATE)
    worst = predict.random_sources(DRAWS).requires_grad_()
    for _ in range(steps):
        rest = predict.random_rest(1 + 2 * DRAWS)
        sources = torch.cat([predict.random_sources(1 + DRAWS), worst])
        for r in (*rest, sources):
            r[0] = 0
        log_odds = predict(mask_between(importance(z)[owners], sources), rest)
        error = F.smooth_l1_loss(log_odds, torch.full_like(log_odds, aim), beta=0.5)
        z.grad, slope = torch.autograd.grad(
            error + sparsity * (penalized_importance(z) + 1e-3).pow(P).sum(), [z, worst]
        )
        optimizer.step()
        schedule.step()
        worst.data.add_(slope.sign(), alpha=ADVERSARY_STEP).clamp_(0, 1)
    return z.detach().clamp(0, 1)[owners]


def tested_log_odds(predict: Prediction, g: Float[Tensor, " nodes"], aim: float) -> dict[str, float]:
    """From the graph alone, and the farthest from `aim` under random masks and under attacks on the candidates."""
    rest, sources = predict.random_rest(ATTACKS), predict.random_sources(ATTACKS)
    with torch.no_grad():
        alone = predict(g[None], Sources(*(torch.zeros_like(r[:1]) for r in rest)))
        at_random = predict(mask_between(g, sources), rest)
    directions = torch.tensor([-1.0, 1.0], device=g.device).repeat(ATTACKS // 2)  # half push down, and half up
    for _ in range(PGD_STEPS):
        (slope,) = torch.autograd.grad(predict(mask_between(g, sources.requires_grad_()), rest) @ directions, sources)
        sources = (sources.detach() + PGD_STEP_SIZE * slope.sign()).clamp(0, 1)
    with torch.no_grad():
        attacked = predict(mask_between(g, sources), rest)
    tests = {"graph": alone, "random": at_random, "attacked": attacked}
    return {name: float(values[(values - aim).abs().argmax()]) for name, values in tests.items()}
