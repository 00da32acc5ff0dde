"""Finding units by what they mean."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from unweave.core.checkpoint.unit import Unit
from unweave.core.data.meanings import Meanings
from unweave.core.subject.names import matching_names

# A word is related to the query's if their cosine is so many deviations above the mean of all the units' words.
RELATED = 4.0
RELATED_WEIGHT = 0.5  # of the most related word, beside 1 for the word itself
LAST_RANK = 8
RARE = 1e-3  # a rate


def _words_of(unit: Unit) -> dict[str, float]:
    """Each with a weight that falls down its list."""
    lists = (
        (1.0, unit.context or unit.tokens),
        (0.5, re.findall(r"\w+", unit.label or "")),
        (0.3, [cue["token"] for cue in unit.at if cue["rate"] > unit.rate]),
    )
    weights: dict[str, float] = {}
    for weight, words in lists:
        for rank, word in enumerate(map(str.strip, words)):
            weights[word] = max(weights.get(word, 0), weight / (1 + min(rank, LAST_RANK) / 2))
    return weights


def _trusted_score(unit: Unit) -> float:
    """The description's score, drawn towards chance where it rests on few firings and may be luck."""
    return 0.5 + ((unit.description_score or 0.5) - 0.5) * unit.rate / (unit.rate + RARE)


class Index:
    """Which words describe which units."""

    def __init__(self, units: Sequence[Unit], meanings: Meanings | None) -> None:
        self.units, self.meanings = units, meanings
        numbers: dict[str, int] = {}
        rows, columns, weights = [], [], []
        for row, unit in enumerate(units):
            for word, weight in _words_of(unit).items():
                rows.append(row)
                columns.append(numbers.setdefault(word, len(numbers)))
                weights.append(weight)
        self.words = np.array([word.casefold() for word in numbers], object)
        self.weights = sparse.csr_array((weights, (rows, columns)), (len(units), len(numbers)))
        self.vectors = meanings.of_words(list(numbers)) if meanings and numbers else None
        # Of units that fit equally, one that fires at little else is the better find.
        self.focus = np.array([1 - min(unit.rate, 1) ** 0.5 / 2 for unit in units])

    def search(self, query: str) -> list[Unit]:
        """The units that fit every word, best first. Without words, those with the best descriptions come first."""
        sites = dict.fromkeys(unit.site for unit in self.units)
        scores = self.focus.copy()
        words = []
        for word in query.split():
            if word[0] == "#" and word[1:].isdecimal():
                scores *= [word[1:] == str(unit.id) for unit in self.units]
            elif set(word) & set("._") and (named := set(matching_names(word, sites))):
                scores *= [unit.site in named for unit in self.units]
            else:
                words.append(word)
                scores *= self.weights @ self._likeness(word)
        if not words:
            scores = (scores > 0) * np.array([_trusted_score(unit) for unit in self.units]).clip(0.01)
        return [self.units[place] for place in np.argsort(-scores, kind="stable") if scores[place] > 0]

    def _likeness(self, word: str) -> np.ndarray:
        is_same = self.words == word.casefold()
        if self.meanings is None or self.vectors is None or is_same.all():
            return is_same.astype(float)
        cosines = (self.vectors @ self.meanings.of_words([word.casefold()])[0]).numpy()
        others = cosines[~is_same]
        excess = (cosines - others.mean() - RELATED * others.std()).clip(0) * ~is_same
        return is_same + RELATED_WEIGHT * excess / max(excess.max(), 1e-9)
