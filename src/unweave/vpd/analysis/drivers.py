"""Which subcomponents drive a score, such as a logit difference, and whether removing them bears that out.

1. The gradient of the score with respect to each active subcomponent's scale makes a shortlist.
2. Each on the list is removed from the weights, and the fall in the score is measured.
3. Those with the largest falls are chosen, leaving out any whose removal also harms other text.
4. The chosen are removed together, beside as many active ones drawn at random.

A component, as `cluster` finds them, can stand wherever a subcomponent does. Either is called a part here.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from unweave.core.data.corpus import Corpus
from unweave.core.fast.products import FastProducts
from unweave.core.markup import Result
from unweave.core.reading.arguments import DataArguments
from unweave.core.tables import visible
from unweave.vpd import editing
from unweave.vpd.modeling import VPDDecomposition

Score = Callable[[], Float[Tensor, ""]]  # of the decomposition's `masked` subject, under whatever edits are in force
Components = Sequence[Mapping[str, Any]]  # each has `members`

SPARES = 50  # on the shortlist, beyond the number that is wanted
RANDOM_DRAWS = 8
ALWAYS_ON = 0.9  # the share of tokens above which a subcomponent counts as carrying the mean
TEXT_ROWS, TEXT_LENGTH = 16, 64


@dataclass
class Driver:
    members: list[tuple[str, int]]  # one subcomponent, or those of a component
    effect: float  # the fall in the score without it
    kl: float  # on other text, without it
    label: str | None = None

    @property
    def name(self) -> str:
        more = f" and {len(self.members) - 1} more" if len(self.members) > 1 else ""
        return "{} #{}".format(*self.members[0]) + more


@dataclass(repr=False)
class Finding(Result):
    """`scores` and `kl` hold a figure for each of these:

    whole: the subject as it is.
    removed: without the drivers.
    random: without as many active parts, drawn at random. It is the control, and a mean over several draws.
    only: with nothing but the drivers, and the subcomponents that are on at nearly every token.
    """

    drivers: list[Driver]
    scores: dict[str, float]
    kl: dict[str, float]  # from the subject, on other text
    held_out: bool  # whether the scores come from prompts that took no part in choosing the drivers

    @property
    def members(self) -> list[tuple[str, int]]:
        return [member for driver in self.drivers for member in driver.members]

    def share_lost(self, change: str) -> float:
        return 1 - self.scores[change] / self.scores["whole"] if self.scores["whole"] else math.nan

    def headline(self) -> str:
        whole, removed, control = (self.scores[name] for name in ("whole", "removed", "random"))
        where = "on held-out prompts" if self.held_out else "on the prompts that chose them"
        return (
            f"Removing {len(self.drivers)} parts takes the score from {whole:.2f} to {removed:.2f} {where}, and "
            f"as many random ones to {control:.2f}. On other text the KL is {self.kl['removed']:.2g}."
        )

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        drivers = {d.name: {"effect": d.effect, "kl": d.kl, "label": visible(d.label or "")} for d in self.drivers}
        tests = {name: {"score": score, "kl on other text": self.kl[name]} for name, score in self.scores.items()}
        return {"part": drivers, "change": tests}


@dataclass
class Search:
    """`count` parts are wanted, none of which costs more than `most_kl` on `windows` of other text.

    Half of the windows serve for choosing, and half for the report. By default the subject samples them.
    """

    count: int = 20
    most_kl: float = 0.05
    windows: Int[Tensor, "rows seq"] | None = None
    components: Components | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.count < 1 or not self.most_kl > 0:
            raise ValueError(f"count must be at least 1 and most_kl above 0, not {self.count} and {self.most_kl}.")
        if self.windows is not None and len(self.windows) < 2:
            raise ValueError("Give two or more windows of other text.")


def part_numbers(model: VPDDecomposition, components: Components | None) -> Int[Tensor, " total"]:
    """For each subcomponent, the number of the first one in its component. One that is in none stands alone."""
    places = {name: place for place, name in enumerate(model.unit_names())}
    numbers = torch.arange(len(places))
    for component in components or ():
        members = [places[model.find(matrix, unit), unit] for matrix, unit in component["members"]]
        numbers[members] = min(members)
    return numbers


@torch.no_grad()
def firing_rates(model: VPDDecomposition, ids: Tensor, mask: Tensor | None = None) -> Float[Tensor, " total"]:
    fires = (model.gate_values(model.clean_pass(ids, mask)[1], mask) > 0).cpu()
    return (fires.flatten(0, 1) if mask is None else fires[mask.cpu()]).float().mean(0)


@torch.no_grad()
def find_drivers(
    model: VPDDecomposition, score: Score, test: Score | None, active: Bool[Tensor, " total"], search: Search
) -> Finding:
    """Choose among the `active` subcomponents by `score`, and report `test`: by default, the same score."""
    windows = search.windows
    if windows is None:
        windows = Corpus(model, DataArguments(), TEXT_LENGTH, model.header).held_out(TEXT_ROWS)
    choosing_text, reported_text = windows.chunk(2)
    parts = part_numbers(model, search.components)
    candidates = parts[active].unique()
    chosen = _choose(model, score, _kl_on(model, choosing_text), parts, candidates, search)

    generator = torch.Generator().manual_seed(search.seed)
    draws = [
        candidates[torch.randperm(len(candidates), generator=generator)[: len(chosen)]] for _ in range(RANDOM_DRAWS)
    ]
    is_chosen = torch.isin(parts, torch.tensor(list(chosen), dtype=torch.long))
    kept = {
        "whole": [torch.ones_like(is_chosen)],
        "removed": [~is_chosen],
        "random": [~torch.isin(parts, draw) for draw in draws],
        "only": [is_chosen | (firing_rates(model, choosing_text) > ALWAYS_ON)],
    }

    def means(measure: Score) -> dict[str, float]:
        return {name: statistics.fmean(_with(model, one, measure) for one in each) for name, each in kept.items()}

    return Finding(list(chosen.values()), means(test or score), means(_kl_on(model, reported_text)), test is not None)


def _choose(
    model: VPDDecomposition, score: Score, harm: Score, parts: Tensor, candidates: Tensor, search: Search
) -> dict[int, Driver]:
    """The drivers, strongest first, by their parts' numbers."""
    factors = torch.ones(len(parts), requires_grad=True)
    with torch.enable_grad(), editing.scaled(model, factors):
        whole = score()
    (slopes,) = torch.autograd.grad(whole, factors)
    estimates = torch.zeros(len(parts)).index_add(0, parts, slopes)[candidates]
    shortlist = candidates[estimates.argsort(descending=True)[: search.count + SPARES]].tolist()
    effects = {part: float(whole) - _with(model, parts != part, score) for part in shortlist}

    names, chosen = model.unit_names(), dict[int, Driver]()
    for part in sorted(effects, key=effects.__getitem__, reverse=True):
        if effects[part] <= 0 or len(chosen) == search.count:
            break
        if (kl := _with(model, parts != part, harm)) <= search.most_kl:
            members = [names[place] for place in (parts == part).nonzero()[:, 0].tolist()]
            chosen[part] = Driver(members, effects[part], kl, model.label(*members[0]))
    return chosen


def _with(model: VPDDecomposition, kept: Bool[Tensor, " total"], measure: Score) -> float:
    with editing.scaled(model, kept.float()), FastProducts():
        return float(measure())


def _kl_on(model: VPDDecomposition, windows: Tensor) -> Score:
    head = model.subject.head
    target = head.target(model.masked(windows))
    return lambda: head.divergence(target, model.masked(windows)).mean()
