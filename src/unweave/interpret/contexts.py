"""Units that stand for the context. They all sit on one template token, so the words that fire them name them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from scipy import sparse

from unweave.core.checkpoint.unit import ContextFiring, Cue, Excerpt, Unit
from unweave.core.data.meanings import Meanings
from unweave.interpret.descriptions import CUES, WORD_SHARPNESS, Cues, score_descriptions
from unweave.interpret.harvest import LEAST_FIRINGS, SHOWN_TOP
from unweave.interpret.summaries import SUMMARY_TOKENS, TYPICAL

FILED_UNDER = 2  # a search for a word finds so many of its strongest units
TESTED_EVERY = 5  # so many words have one that is kept out of the descriptions, to test them on

Name = tuple[str, int]


@runtime_checkable
class ReadsContexts(Protocol):
    def context_firings(self, most: int, seed: int) -> Iterator[ContextFiring]: ...


def context_units(firings: Sequence[ContextFiring], meanings: Meanings, seed: int) -> list[Unit]:
    """Each unit that fired a few times, described and scored."""
    seen: dict[Name, list[tuple[float, int]]] = defaultdict(list)  # strengths, and places in `firings`
    filed: dict[Name, set[int]] = defaultdict(set)
    for place, (_, _, strengths) in enumerate(firings):
        for name, strength in strengths.items():
            seen[name].append((strength, place))
        for name in sorted(strengths, key=strengths.__getitem__, reverse=True)[:FILED_UNDER]:
            filed[name].add(place)
    ranked = {name: sorted(own, reverse=True) for name, own in sorted(seen.items()) if len(own) >= LEAST_FIRINGS}
    units = [_unit(name, own, filed[name], firings) for name, own in ranked.items()]
    if units:
        _describe(units, [[place for _, place in own] for own in ranked.values()], firings, meanings, seed)
    return units


def _unit(name: Name, ranked: list[tuple[float, int]], filed: set[int], firings: Sequence[ContextFiring]) -> Unit:
    words = [firings[place].word for _, place in ranked[:TYPICAL]]
    summary = f"context: {', '.join(words[:SUMMARY_TOKENS])}"
    unit = Unit(*name, len(ranked) / len(firings), ranked[0][0], words, summary)
    unit.context = words + [firings[place].word for _, place in ranked[TYPICAL:] if place in filed]
    for strength, place in ranked[:SHOWN_TOP]:
        opening, word, _ = firings[place]
        unit.examples.append(Excerpt([opening, f" {word}", "."], [0.0, float(f"{strength:.3g}"), 0.0]))
    return unit


def _describe(
    units: list[Unit], places: list[list[int]], firings: Sequence[ContextFiring], meanings: Meanings, seed: int
) -> None:
    """A description is a unit's strongest words. It is tested on words that no description lists."""
    tested = torch.arange(0, len(firings), TESTED_EVERY)
    fires, descriptions = sparse.lil_array((len(units), len(tested)), dtype=np.int8), {}
    for number, (unit, own) in enumerate(zip(units, places, strict=True)):
        fires[number, [place // TESTED_EVERY for place in own if not place % TESTED_EVERY]] = 1
        listed = [place for place in own if place % TESTED_EVERY][: CUES[0]]
        unit.at = [Cue(token=firings[place].word, rate=1.0) for place in listed]
        ones = torch.ones(len(listed))
        descriptions[number] = [Cues(torch.tensor(listed, dtype=torch.long), ones, ones / len(own))]
    vectors = meanings.of_words([firing.word for firing in firings])
    for number, own_score, control in score_descriptions(
        descriptions, fires.tocsr(), tested[:, None], vectors.__getitem__, seed, WORD_SHARPNESS
    ):
        units[number].description_score, units[number].description_shuffled = own_score, control
