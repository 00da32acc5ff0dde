"""A behaviour is a set of prompts, each with a token that the subject should prefer to another."""

import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.subject.generation import pad
from unweave.vpd.analysis.drivers import Finding, Search, find_drivers, firing_rates
from unweave.vpd.modeling import VPDDecomposition

MOST_PROMPT_TOKENS = 512


class Case(NamedTuple):
    prompt: str | Sequence[int]  # plain text, or token ids
    token: str | int
    against: str | int | None = None  # left out: all other tokens


def logit_difference(
    logits: Float[Tensor, "rows vocab"], tokens: Sequence[int], against: Sequence[int | None]
) -> Float[Tensor, " rows"]:
    """Each token's logit less that of its rival. Against all other tokens, that is its log-odds."""
    differences = []
    for row, token, rival in zip(logits, tokens, against, strict=True):
        rest = torch.cat([row[:token], row[token + 1 :]]).logsumexp(0) if rival is None else row[rival]
        differences.append(row[token] - rest)
    return torch.stack(differences)


def rival_id(model: VPDDecomposition, against: str | int | None, token: int) -> int | None:
    rival = None if against is None else model.token_id(against)
    if rival == token:
        raise ValueError(f"{against!r} can't be set against itself.")
    return rival


class _Prompts:
    def __init__(self, model: VPDDecomposition, cases: Sequence[Case]) -> None:
        if not cases:
            raise ValueError("Give one or more prompts.")
        self.model = model
        self.ids, self.mask = pad([model.encode(case.prompt, MOST_PROMPT_TOKENS)[0].tolist() for case in cases])
        self.tokens = [model.token_id(case.token) for case in cases]
        self.rivals = [rival_id(model, case.against, token) for case, token in zip(cases, self.tokens, strict=True)]

    def score(self) -> Float[Tensor, ""]:
        last = self.model.masked(self.ids)[torch.arange(len(self.ids)), self.mask.sum(1) - 1]
        return logit_difference(self.model.subject.head.logits(last), self.tokens, self.rivals).mean()


def explain_behaviour(
    model: VPDDecomposition,
    cases: Iterable[Sequence[Any]],
    held_out: Iterable[Sequence[Any]] | None = None,
    **search: Any,
) -> Finding:
    """The subcomponents behind the mean logit difference on `cases`, and a test of them on other prompts.

    Args:
        cases: (prompt, token) or (prompt, token, against). Pair each prompt with one that reverses the two tokens, so
            that a mere liking for one of them scores 0.
        held_out: By default, half of the prompts, drawn at random. A single prompt is tested on itself.
        search: `count`, `most_kl`, `windows`, `components` and `seed`, as in `drivers.Search`.
    """
    settings, choosing = Search(**search), [Case(*case) for case in cases]
    if held_out is None:
        prompts = list(dict.fromkeys(str(case.prompt) for case in choosing))
        reserved = set(random.Random(settings.seed).sample(prompts, len(prompts) // 2))
        testing = [case for case in choosing if str(case.prompt) in reserved]
    else:
        testing = [Case(*case) for case in held_out]
        reserved = {str(case.prompt) for case in testing}
    seen = _Prompts(model, [case for case in choosing if str(case.prompt) not in reserved])
    active = firing_rates(model, seen.ids, seen.mask) > 0
    return find_drivers(model, seen.score, _Prompts(model, testing).score if testing else None, active, settings)
