"""A cheap fingerprint of a model's weights: a few entries from every tensor.

A hash would change with the dtype. Samples can be compared within the rounding of bfloat16. They are
stored without their names, which transformers changes between versions, as it may the order inside a block.
"""

import base64
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

SAMPLES = 8


def fingerprint(model: nn.Module) -> str:
    return fingerprint_of(model.parameters())


def fingerprint_of(weights: Iterable[Tensor]) -> str:
    rows = []
    for weight in weights:
        if weight.is_floating_point() and not weight.is_meta and weight.numel():
            # A large prime stride spreads the samples over rows and columns.
            places = torch.arange(1, SAMPLES + 1, device=weight.device) * 2_654_435_761 % weight.numel()
            rows.append(weight.detach().flatten()[places].float().cpu().numpy())
        else:  # quantised or offloaded: it may stand for any one tensor
            rows.append(np.full(SAMPLES, np.nan))
    return base64.b64encode(np.stack(rows).astype("<f2").tobytes()).decode()


def _samples(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f2").reshape(-1, SAMPLES).astype(np.float32)


def matching(first: str, second: str) -> np.ndarray:
    """[first's tensors, second's]: whether their samples agree."""
    others = _samples(second)
    rows = [np.isclose(row, others, rtol=2**-7, atol=1e-6).all(-1) for row in _samples(first)]
    return np.array(rows, bool).reshape(-1, len(others))


def same_weights(first: str, second: str, names: Sequence[str] = ()) -> bool:
    """Whether both hold the same tensors and, given the `names` of the second's, in the same places."""
    match = matching(first, second)
    unread_a, unread_b = (np.isnan(_samples(text)[:, 0]) for text in (first, second))
    lone_a, lone_b = ~match.any(1) & ~unread_a, ~match.any(0) & ~unread_b
    if lone_a.sum() > unread_b.sum() or lone_b.sum() > unread_a.sum():
        return False
    # The kind of each tensor that has one clear partner, and that partner's place in the first.
    placed = [
        (re.sub(r"\d+(?=\.)", "*", name, count=1), int(partners.argmax()))
        for name, partners in zip(names, match.T, strict=False)
        if partners.sum() == 1
    ]
    return _blocks_keep_their_order(placed) and _blocks_are_ordered_alike(placed)


def _blocks_keep_their_order(placed: list[tuple[str, int]]) -> bool:
    places = defaultdict(list)
    for kind, place in placed:
        places[kind].append(place)
    return all(a < b for row in places.values() for a, b in itertools.pairwise(row))


def _blocks_are_ordered_alike(placed: list[tuple[str, int]]) -> bool:
    """A new version of transformers would reorder every block in one way. A swap inside one block does not."""
    orders = defaultdict(set)
    for (kind, place), (next_kind, next_place) in itertools.pairwise(placed):
        orders[kind, next_kind].add(place < next_place)
    return all(len(seen) == 1 for seen in orders.values())
