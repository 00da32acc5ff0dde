"""Units that stand for the context. They all sit on one template token, so the words that fire them name them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Protocol, runtime_checkable

from unweave.core.checkpoint.units import ContextFiring, Excerpt, Unit
from unweave.interpret.harvest import SHOWN_TOP, TYPICAL

SUMMARY_WORDS = 4
FILED_UNDER = 2  # a search for a word finds so many of its strongest units


@runtime_checkable
class ReadsContexts(Protocol):
    def context_firings(self, most: int, seed: int) -> Iterator[ContextFiring]: ...


def context_units(firings: Iterable[ContextFiring]) -> tuple[list[Unit], int]:
    """Each unit that fired, and the number of contexts."""
    seen: dict[tuple[str, int], list[tuple[float, str, str]]] = defaultdict(list)
    filed: dict[tuple[str, int], set[str]] = defaultdict(set)
    total = 0
    for opening, word, strengths in firings:
        total += 1
        for name, strength in strengths.items():
            seen[name].append((strength, opening, word))
        for name in sorted(strengths, key=strengths.__getitem__, reverse=True)[:FILED_UNDER]:
            filed[name].add(word)

    units = []
    for name, found in sorted(seen.items()):
        found.sort(reverse=True)
        words = [word for _, _, word in found]
        summary = f"context: {', '.join(words[:SUMMARY_WORDS])}"
        unit = Unit(*name, len(found) / total, found[0][0], words[:TYPICAL], summary)
        unit.context = [word for place, word in enumerate(words) if place < TYPICAL or word in filed[name]]
        unit.examples = [
            Excerpt([opening, f" {word}", "."], [0.0, round(strength, 2), 0.0])
            for strength, opening, word in found[:SHOWN_TOP]
        ]
        units.append(unit)
    return units, total
