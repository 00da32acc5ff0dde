"""Batched generation and scoring from a subject, with its key-value cache.

These loops skip the subject's generation config, so results don't depend on its sampling defaults.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicLayer

from unweave.core.subject.distinct import distinct_only
from unweave.core.subject.language_model import Subject

Rows = Sequence[Sequence[int]]


def pad(rows: Rows, side: str = "right") -> tuple[Int[Tensor, "batch seq"], Tensor]:
    """Ragged rows as one tensor, and the mask of their real entries."""
    ids = pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, -1, side)
    return ids.clamp(min=0), ids >= 0


class _ReservedLayer(DynamicLayer):
    """A cache layer with room set aside, since growing by one token otherwise copies all the others."""

    def __init__(self, filled: DynamicLayer, room: int) -> None:
        self.__dict__.update(filled.__dict__)
        self.stores = [F.pad(held, (0, 0, 0, room)) for held in (filled.keys, filled.values)]

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        for store, new in zip(self.stores, (keys, values), strict=True):
            store[..., start : start + new.shape[-2], :] = new
        self.keys, self.values = (store[..., : start + keys.shape[-2], :] for store in self.stores)
        return self.keys, self.values


def _draw(logits: Float[Tensor, "batch vocab"], generators: Sequence[torch.Generator], top_k: int | None) -> Tensor:
    """Each generator serves an equal share of the rows."""

    def choose(weights: Tensor) -> Int[Tensor, "batch 1"]:
        shares = zip(weights.cpu().chunk(len(generators)), generators, strict=True)
        return torch.cat([torch.multinomial(rows, 1, generator=own) for rows, own in shares]).to(logits.device)

    if top_k is None:  # a block of tokens, then one in it: `multinomial` draws a number for every entry
        blocks = F.pad(logits.float().softmax(-1), (0, -logits.shape[1] % 256)).unflatten(1, (-1, 256))
        block = choose(blocks.sum(-1))
        return (256 * block + choose(blocks.take_along_dim(block[..., None], 1)[:, 0])).squeeze(1)
    top = logits.topk(min(top_k, logits.shape[-1]))
    return top.indices.gather(1, choose(top.values.float().softmax(-1))).squeeze(1)


class Prefill:
    """One pass over a batch of prompts, to be continued once, by `generate` or `score`.

    With an `edit`, no two tokens are taken to be alike, unless `contents` gives them the same number.
    """

    def __init__(
        self,
        subject: Subject,
        prompts: Rows,
        edit: contextlib.AbstractContextManager[None] | None = None,
        contents: Rows | None = None,
    ) -> None:
        ids, mask = pad(prompts, "left")
        self.subject, self.mask, self.cache = subject, mask.to(subject.device), subject.new_cache()
        alike = pad(contents, "left")[0] if contents else torch.arange(ids.numel()).view(ids.shape) if edit else ids
        with edit or contextlib.nullcontext(), distinct_only(alike, self.mask):
            self.state = subject(ids, self.mask, self.cache)[:, -1]

    def steps(
        self,
        limit: int,
        generators: Sequence[torch.Generator] = (),
        banned: Collection[int] = (),
        top_k: int | None = 64,
    ) -> Iterator[Int[Tensor, " batch"]]:
        """Each row's next token, up to `limit` times: greedy, or drawn from the `top_k` with `generators`."""
        self.subject.check_length(self.mask.shape[1] + limit - 1, "The prompt with its new tokens")
        for i, layer in enumerate(self.cache.layers):
            if type(layer) is DynamicLayer and layer.get_seq_length():
                self.cache.layers[i] = _ReservedLayer(layer, limit)
        for step in range(limit):
            logits = self.subject.head.scores(self.state)
            logits[:, list(banned)] = -torch.inf
            tokens = _draw(logits, generators, top_k) if generators else logits.argmax(-1)
            yield tokens
            if step + 1 < limit:
                self.mask = F.pad(self.mask, (0, 1), value=True)
                self.state = self.subject(tokens[:, None], self.mask, self.cache)[:, -1]

    def generate(self, limit: int, stop: Collection[int], generator: torch.Generator | None = None) -> list[list[int]]:
        """Each row's new tokens, up to but not including one of `stop`."""
        rows: list[list[int]] = [[] for _ in self.mask]
        going = [True] * len(rows)
        for tokens in self.steps(limit, [generator] if generator else []):
            for i, token in enumerate(tokens.tolist()):
                going[i] = going[i] and token not in stop
                if going[i]:
                    rows[i].append(token)
            if not any(going):
                break
        return rows

    def stream(self, limit: int, stop: Collection[int]) -> Iterator[list[int]]:
        """The new tokens of a single row so far, after each one."""
        tokens = itertools.takewhile(lambda token: token not in stop, map(int, self.steps(limit)))
        return itertools.accumulate([token] for token in tokens)

    def score(self, choices: Sequence[Rows]) -> list[Float[Tensor, " choices"]]:
        """The log-probability of each of a row's continuations."""
        counts, device = [len(row) for row in choices], self.mask.device
        ids, mask = (part.to(device) for part in pad([choice for row in choices for choice in row]))
        owner = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).to(device)
        states = self.state[owner.to(self.state.device), None]
        if ids.shape[1] > 1:
            self.cache.reorder_cache(owner)
            with distinct_only(ids[:, :-1] * len(counts) + owner[:, None], mask[:, 1:]):
                later = self.subject(ids[:, :-1], torch.cat([self.mask[owner], mask[:, :-1]], dim=1), self.cache)
            states = torch.cat([states, later], dim=1)
        losses = self.subject.head.cross_entropy(states[mask.to(states.device)], ids[mask]).to(device)
        totals = losses.new_zeros(len(ids)).index_add(0, mask.nonzero()[:, 0], losses)
        return list((-totals).split(counts))
