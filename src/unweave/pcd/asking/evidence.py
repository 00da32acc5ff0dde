"""Which concepts an answer rests on: shortlist by gradient times strength, then switch each off and measure."""

import itertools

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.pcd.asking.decoding import prefill
from unweave.pcd.asking.results import Evidence
from unweave.pcd.data import Example, collate
from unweave.pcd.network import PCDNetwork


def first_log_odds(scores: Float[Tensor, "*rows answers"]) -> Float[Tensor, " *rows"]:
    """From log-likelihoods: the first answer against the others or, if it is alone, against all other texts."""
    if scores.shape[-1] > 1:
        return scores[..., 0] - scores[..., 1:].logsumexp(-1)
    return scores[..., 0] - (-scores[..., 0].clamp(max=-1e-6).expm1()).log()


def rank_evidence(
    model: PCDNetwork,
    example: Example,
    answers: list[list[int]],
    indices: Int[Tensor, "read k"],
    values: Float[Tensor, "read k"],
    tokens: list[str],
    count: int,
) -> list[Evidence]:
    """The `count` concepts without which the log-odds of `answers[0]` fall most."""
    ids, place = indices.unique(return_inverse=True)
    shares = _slopes(model, example, answers, indices, values) * values
    estimates = values.new_zeros(len(ids)).index_add(0, place.flatten(), shares.flatten())
    shortlist = ids[estimates.topk(min(2 * count, len(ids))).indices]

    fires = (indices == shortlist[:, None, None]) & (values != 0)
    strengths = torch.cat([values[None], values.masked_fill(fires, 0)])
    vectors = model.encoder.embed(indices.expand(len(strengths), -1, -1), strengths)
    scores = prefill(model, [example] * len(vectors), vectors).score([answers] * len(vectors))
    support = first_log_odds(torch.stack(scores))
    effects = support[0] - support[1:]
    ranked = [
        Evidence(id, effect, list(itertools.compress(tokens, where)), *model.describe(id))
        for id, effect, where in zip(shortlist.tolist(), effects.tolist(), fires.any(-1).tolist(), strict=True)
        if effect > 0 and any(where)
    ]
    return sorted(ranked, key=lambda concept: -concept.effect)[:count]


def answer_log_odds(
    model: PCDNetwork, example: Example, answers: list[list[int]], vectors: Float[Tensor, "read width"]
) -> Float[Tensor, ""]:
    """Of `answers[0]`, with gradients. This uses no cache, since linear attention updates its own in place."""
    batch = collate([example._replace(answer=answer) for answer in answers], model.start_id)
    losses = model.token_losses(vectors.expand(len(answers), -1, -1), batch)
    return first_log_odds(-torch.stack([part.sum() for part in losses.split(list(map(len, answers)))]))


def _slopes(model: PCDNetwork, example: Example, answers: list[list[int]], indices: Tensor, values: Tensor) -> Tensor:
    """∂ log-odds / ∂ strength."""
    with torch.inference_mode(False), torch.enable_grad():
        indices, values = indices.clone(), values.clone().requires_grad_()
        vectors = model.encoder.embed(indices, values)
        return torch.autograd.grad(answer_log_odds(model, example, answers, vectors), values)[0]
