"""Asking a PCD: answers, the concepts that they came from, and what happens when concepts change."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unweave.core.fast.products import FastProducts
from unweave.core.reading.messages import Conversation
from unweave.pcd.asking.decoding import (
    Query,
    answer_with_controls,
    as_list,
    like_batches,
    make_query,
    prefill,
    read_activations,
    reading_batches,
)
from unweave.pcd.asking.evidence import rank_evidence
from unweave.pcd.asking.results import Concept, Explanation, TokenConcepts
from unweave.pcd.data import Example, Span
from unweave.pcd.network import PCDNetwork

CONTROL_TOKENS = 8  # of a free control, if the answer is shorter
POOL_BATCHES = 16  # are read before any is answered, so that each pass can be sorted by its own lengths


@torch.no_grad()
def explain(
    model: PCDNetwork,
    conversation: Conversation | Sequence[Conversation],
    question: str | Sequence[str] = "",
    choices: Sequence[Any] | None = None,
    *,
    span: Span | list[Span] = None,
    k: int | None = None,
    bottleneck: bool = True,
    ablate: Sequence[int] = (),
    boost: Mapping[int, float] | None = None,
    steer: Tensor | None = None,
    control: bool = False,
    evidence: int = 0,
    max_new_tokens: int = 32,
    batch_size: int = 16,
) -> Any:
    """Answer `question` from the concepts that `conversation` activates in the subject.

    Args:
        conversation: A string or chat messages. The system prompt is seen by the subject, never the decoder.
        question: Left empty, the decoder continues the text, which is all that pretraining teaches it.
        choices: Texts or numbers to choose from. Without them the decoder writes its own.
        span: What is read. By default the last user turn, with the template tokens that the checkpoint was
            trained to read. Otherwise "all" messages, the last "assistant" reply, a piece of a message's text,
            or (start, stop) token positions.
        k: Another number of active concepts.
        bottleneck: False gives the decoder the activations themselves.
        ablate: Concepts to switch off.
        boost: {concept: strength} to hold at that strength on every token read.
        steer: A vector of the subject's width, added to the activations that are read.
        control: Withhold the concepts from the decoder, to see what it answers from the question alone.
        evidence: How many of the concepts that the answer rests on to rank.

    Returns:
        An `Explanation`. If the conversation, question, choices or span is a list of them, a list.
    """
    rows, is_batch = _rows(as_list(conversation), as_list(question), as_list(choices), span)
    queries = [make_query(model, *row) for row in rows]
    changes = _Changes(k, bottleneck and model.config.bottleneck, list(ablate), dict(boost or {}), steer, control)
    changes.check(model, evidence)
    if max_new_tokens < 1 or batch_size < 1:
        raise ValueError("max_new_tokens and batch_size must be at least 1.")

    results: dict[int, Explanation] = {}
    with FastProducts():
        for pool in like_batches(queries, POOL_BATCHES * batch_size):
            explained = _explain_pool(model, [queries[i] for i in pool], changes, evidence, batch_size, max_new_tokens)
            results |= zip(pool, explained, strict=True)
    return [results[i] for i in range(len(queries))] if is_batch else results[0]


def _rows(conversation: Any, question: Any, choices: Any, span: Any) -> tuple[list[tuple[Any, ...]], bool]:
    """The four arguments for each row, and whether any of them was a list."""
    given = (conversation, question, choices, span)
    listed = (
        not isinstance(conversation, str | Mapping) and not any(isinstance(item, Mapping) for item in conversation),
        isinstance(question, list | tuple),
        isinstance(choices, list | tuple) and bool(choices) and not any(isinstance(c, str | Real) for c in choices),
        isinstance(span, list) and not any(isinstance(item, Real) for item in span),
    )
    lengths = {len(column) for column in itertools.compress(given, listed)}
    if len(lengths) > 1:
        raise ValueError(f"The lists in a batch must have one length. Got lengths {sorted(lengths)}.")
    count = lengths.pop() if lengths else 1
    columns = [value if is_list else [value] * count for value, is_list in zip(given, listed, strict=True)]
    return list(zip(*columns, strict=True)), any(listed)


@torch.no_grad()
def stream(
    model: PCDNetwork,
    conversation: Conversation,
    question: str = "",
    *,
    ablate: Sequence[int] = (),
    max_new_tokens: int = 32,
) -> Iterator[str]:
    """The free answer that `explain` gives, as it grows token by token."""
    example = make_query(model, conversation, question, None).example
    changes = _Changes(None, model.config.bottleneck, list(ablate), {}, None)
    changes.check(model, 0)
    vectors = changes.apply(model, read_activations(model, [example]))[0]
    for ids in prefill(model, [example], vectors).stream(max_new_tokens, {model.chat.end_id}):
        yield model.chat.decode(ids).strip()


class _Changes(NamedTuple):
    k: int | None
    bottleneck: bool
    ablate: list[int]
    boost: dict[int, float]
    steer: Tensor | None
    control: bool = False

    def check(self, model: PCDNetwork, evidence: int) -> None:
        total, width = model.config.num_concepts, model.subject.width
        if not self.bottleneck and (self.k or self.ablate or self.boost or evidence):
            raise ValueError("k, ablate, boost and evidence are about concepts, so they need the bottleneck.")
        if self.control and evidence:
            raise ValueError("The control's answer rests on no concepts, so it has no evidence.")
        if self.k is not None and not 1 <= self.k <= total:
            raise ValueError(f"k must be from 1 to {total}, not {self.k}.")
        if unknown := [id for id in (*self.ablate, *self.boost) if id not in range(total)]:
            raise ValueError(f"There is no concept {unknown[0]!r}. Ids run from 0 to {total - 1}.")
        if self.steer is not None and (shape := tuple(torch.as_tensor(self.steer).shape)) != (width,):
            raise ValueError(f"`steer` must be a vector of {width} numbers, not of shape {shape}.")

    def apply(self, model: PCDNetwork, activations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors that the decoder gets, and the indices and values of their concepts."""
        if self.steer is not None:
            activations = activations.float() + torch.as_tensor(self.steer).to(activations.device)
        a = model.encoder.normalize(activations)
        if not self.bottleneck:
            return model.encoder.bypass(a), a[..., :0], a[..., :0]
        indices, values, _ = model.encoder(a, self.k)
        values = values.masked_fill(torch.isin(indices, indices.new_tensor([*self.ablate, *self.boost])), 0)
        held = indices.new_tensor(list(self.boost)), values.new_tensor(list(self.boost.values()))
        indices, values = (
            torch.cat([top, extra.expand(*top.shape[:-1], -1)], dim=-1)
            for top, extra in zip((indices, values), held, strict=True)
        )
        return model.encoder.embed(indices, values), indices, values


def _encode_pool(model: PCDNetwork, examples: list[Example], changes: _Changes, size: int) -> list[list[Tensor]]:
    """For each example: its vectors, and the indices and values of their concepts."""
    encoded: dict[int, list[Tensor]] = {}
    for batch in reading_batches(examples, size):
        parts = changes.apply(model, read_activations(model, [examples[i] for i in batch]))
        encoded |= {i: [part[row, : len(examples[i].span)] for part in parts] for row, i in enumerate(batch)}
    return [encoded[i] for i in range(len(examples))]


def _explain_pool(
    model: PCDNetwork, queries: list[Query], changes: _Changes, evidence: int, size: int, limit: int
) -> Iterator[Explanation]:
    examples = [query.example for query in queries]
    encoded = _encode_pool(model, examples, changes, size)
    vectors = [model.encoder.blank(len(own)) if changes.control else own for own, _, _ in encoded]
    answers = answer_with_controls(model, queries, vectors, size, limit, CONTROL_TOKENS)

    for example, (_, ids, strengths), (answered, control) in zip(examples, encoded, answers, strict=True):
        answer, answer_tokens = answered
        tokens = model.chat.pieces(example.input_ids[: example.span.stop])[example.span.start :]
        concepts = [
            TokenConcepts(token, position, _strongest_first(model, ids[i].tolist(), strengths[i].tolist()))
            for i, (token, position) in enumerate(zip(tokens, example.span, strict=True))
        ]
        ranked = rank_evidence(model, example, answer_tokens, ids, strengths, tokens, evidence) if evidence else []
        yield Explanation(answer.answer, answer.probabilities, concepts, ranked, control, answer.differs_from(control))


def _strongest_first(model: PCDNetwork, ids: list[int], strengths: list[float]) -> list[Concept]:
    active = (Concept(id, value, *model.describe(id)) for id, value in zip(ids, strengths, strict=True) if value)
    return sorted(active, key=lambda concept: -concept.strength)
