"""Describing a unit by the tokens that raise or lower its firing rate, and testing that on other text, with no LLM.

The test stands for a reader who has only the description. At each token they find the listed tokens that it is most
like, and expect their rates. The score is the share of firing and silent pairs that they order rightly.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy import sparse
from torch import Tensor

from unweave.core.fast.products import linear

CUES = (64, 16)  # tokens at which a unit fires, and tokens before
# A listed token weighs exp(sharpness·(cosine − 1)), and the unit's own rate DOUBT. Common tokens have like embeddings,
# so a reader of text must be sharp to tell them apart. One who meets only unlisted words has to go by likeness.
TEXT_SHARPNESS, WORD_SHARPNESS, DOUBT = 24.0, 6.0, 0.3
TESTED_PLACES, LEAST_TESTED = 200, 4  # firing ones for each unit, and as many silent


class Cues(NamedTuple):
    """Tokens, most telling first, and how far each moves a unit's rate."""

    ids: Int[Tensor, " cues"]
    lifts: Float[Tensor, " cues"]
    shares: Float[Tensor, " cues"]  # of the unit's firings


Description = Sequence[Cues]  # of the token itself, and perhaps of the one before
Vectors = Callable[[Tensor], Float[Tensor, "tokens width"]]


class TokenCounts:
    """How often each unit fires at each token, and after it."""

    def __init__(self, units: int, vocabulary: int) -> None:
        self.firings = [sparse.csr_array((units, vocabulary), dtype=np.int32) for _ in CUES]
        self.totals = np.zeros((len(CUES), vocabulary), np.int64)

    def add(self, fires: sparse.csr_array, tokens: Int[Tensor, "places 2"]) -> None:
        for side, ids in enumerate(tokens.T.numpy()):
            places = np.arange(len(ids)), ids
            one_hot = sparse.csr_array((np.ones(len(ids), np.int32), places), (len(ids), self.totals.shape[1]))
            self.firings[side] += fires @ one_hot
            self.totals[side] += one_hot.sum(0)

    def describe(self, unit: int, readable: np.ndarray) -> tuple[float, list[Cues]]:
        """The unit's rate, and its cues among the `readable` tokens: those with the most firings above or below it."""
        sides = []
        for firings, totals, count in zip(self.firings, self.totals, CUES, strict=True):
            row = slice(*firings.indptr[unit : unit + 2])
            fired = np.zeros(len(totals))
            fired[firings.indices[row]] = firings.data[row]
            rate, seen = fired.sum() / max(int(totals.sum()), 1), np.flatnonzero(readable & (totals > 0))
            excess = fired[seen] - rate * totals[seen]
            best = np.argpartition(-np.abs(excess), min(count, len(seen) - 1))[:count] if len(seen) else seen
            telling = np.abs(excess) / totals[seen] ** 0.25  # or the commonest tokens would lead by noise alone
            best = best[np.argsort(-telling[best])]
            best = best[np.abs(excess[best]) >= 0.5]
            columns = seen[best], excess[best] / totals[seen[best]], fired[seen[best]] / max(fired.sum(), 1)
            sides.append(Cues(*map(torch.from_numpy, columns)))
        return float(rate), sides


def expected_lift(
    description: Description, places: Sequence[Float[Tensor, "places width"]], vectors: Vectors, sharpness: float
) -> Tensor:
    total = torch.zeros(len(places[0]))
    for cues, tokens in zip(description, places, strict=False):
        weights = (sharpness * (linear(tokens, vectors(cues.ids)) - 1)).exp()
        total += weights @ cues.lifts.float() / (weights.sum(1) + DOUBT)
    return total


def ordered_rightly(scores: Sequence[float] | np.ndarray, firing: int) -> float:
    """How often one of the first `firing` scores is above one of the others, with ties as half."""
    gaps = np.subtract.outer(scores[:firing], scores[firing:])
    return float((np.sign(gaps).mean() + 1) / 2)


@torch.no_grad()
def score_descriptions(
    descriptions: Mapping[int, Description],
    fires: sparse.csr_array,
    tokens: Int[Tensor, "places sides"],
    vectors: Vectors,
    seed: int,
    sharpness: float = TEXT_SHARPNESS,
) -> Iterator[tuple[int, float, float]]:
    """Each unit's score with its own description and with another's, if it fires and is silent often enough."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(list(descriptions)).tolist()
    distinct, tokens = tokens.unique(return_inverse=True)
    table = vectors(distinct)
    for unit, other in zip(order, order[1:] + order[:1], strict=True):
        is_firing = fires[[unit]].toarray()[0] > 0
        firing, silent = (rng.permutation(np.flatnonzero(where))[:TESTED_PLACES] for where in (is_firing, ~is_firing))
        if min(len(firing), len(silent)) >= LEAST_TESTED:
            places = [table[side] for side in tokens[np.concatenate([firing, silent]).tolist()].T]
            own, control = (expected_lift(descriptions[i], places, vectors, sharpness).numpy() for i in (unit, other))
            yield unit, ordered_rightly(own, len(firing)), ordered_rightly(control, len(firing))
