"""From counts and directions to a unit's readable fields."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.checkpoint.unit import Cue, Unit
from unweave.core.data.chat import ChatFormat
from unweave.core.data.windows import chunks
from unweave.core.fast.products import linear
from unweave.core.subject.head import Head
from unweave.core.tables import visible
from unweave.interpret.descriptions import Description
from unweave.interpret.harvest import Harvest

TYPICAL, SUMMARY_TOKENS, PROMOTED = 8, 4, 8
TELLING_SHARE = 0.25  # of a unit's firings, which the tokens of its summary must cover


def readable_tokens(chat: ChatFormat, vocabulary: int) -> np.ndarray:
    """Which ids are text by themselves: no special tokens, and no parts of a character."""
    texts = chat.vocabulary[:vocabulary]
    readable = np.zeros(vocabulary, bool)
    readable[: len(texts)] = ["\ufffd" not in text and id not in chat.special_ids for id, text in enumerate(texts)]
    return readable


def summarize(at: list[tuple[str, float]], after: list[tuple[str, float]], rate: float) -> str:
    """From tokens that raise a unit's rate, each with its share of the firings. "varied" means they cover few."""
    if rate > 0.5 or not at:
        return "most tokens" if rate > 0.5 else "varied"
    own, earlier = (sum(share for _, share in side[:SUMMARY_TOKENS]) for side in (at, after))
    if earlier > 1.5 * own and earlier >= TELLING_SHARE:
        return f"after {_listed(after)}"
    return _listed(at) if own >= TELLING_SHARE else f"varied: {_listed(at)}"


def _listed(tokens: list[tuple[str, float]]) -> str:
    names = list(dict.fromkeys(token.strip(" ") or "space" for token, _ in tokens))[:SUMMARY_TOKENS]
    return ", ".join(name if name.isalnum() else f"“{visible(name[:8])}”" for name in names)


def described_unit(
    harvest: Harvest, index: int, base_rate: float, description: Description, text: Callable[[int], str]
) -> Unit:
    rate, excerpts = int(harvest.counts[index]) / harvest.tokens, harvest.excerpts(index)
    listed: list[list[Cue]] = []
    raising: list[list[tuple[str, float]]] = []
    for cues in description:
        rows = list(zip(map(text, cues.ids.tolist()), cues.lifts.tolist(), cues.shares.tolist(), strict=True))
        listed.append([Cue(token=token, rate=round(base_rate + lift, 4)) for token, lift, _ in rows])
        raising.append([(token, share) for token, lift, share in rows if lift > 0])
    tokens = [token for token, _ in raising[0][:TYPICAL]]
    summary, peak = summarize(raising[0], raising[1], rate), max(excerpts[0].activations)
    return Unit(*harvest.names[index], rate, peak, tokens, summary, examples=excerpts, at=listed[0], after=listed[1])


@torch.no_grad()
def add_effects(
    head: Head,
    units: Sequence[Unit],
    directions: Float[Tensor, "units width"],
    ids: np.ndarray,
    text: Callable[[int], str],
) -> None:
    """Set the tokens, among `ids`, that each unit's direction raises most and lowers most."""
    rows = head.layer.weight[torch.from_numpy(ids)].float().cpu()
    rows, count = rows - rows.mean(0), min(PROMOTED, len(ids))
    for batch, part in zip(chunks(units, 256), directions.float().cpu().split(256), strict=False):
        logits = linear(part, rows)
        highest, lowest = (logits.topk(count, largest=largest).indices.numpy() for largest in (True, False))
        for row, unit in enumerate(batch):
            if part[row].any():
                unit.promotes, unit.suppresses = ([text(int(id)) for id in ids[own[row]]] for own in (highest, lowest))
