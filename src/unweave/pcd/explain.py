"""Asking a PCD: answers, the concepts that they came from, and what happens when concepts change."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from unweave.core.data.messages import Conversation
from unweave.core.data.windows import chunks
from unweave.pcd.data import Span, answer_ids
from unweave.pcd.decoding import Query, as_list, choose, make_query, prefill, read_activations, write_answers
from unweave.pcd.evidence import rank_evidence
from unweave.pcd.results import Answer, Concept, Explanation, TokenConcepts

if TYPE_CHECKING:
    from unweave.pcd.modeling import PCDForConditionalExplanation as PCD


@torch.no_grad()
def explain(
    model: "PCD",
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
    conversation, question, choices = map(as_list, (conversation, question, choices))
    given = (conversation, question, choices, span)
    listed = (
        not isinstance(conversation, str | Mapping) and not any(isinstance(item, Mapping) for item in conversation),
        isinstance(question, list | tuple),
        isinstance(choices, list | tuple) and bool(choices) and not any(isinstance(c, str | Real) for c in choices),
        isinstance(span, list) and not any(isinstance(item, Real) for item in span),
    )
    columns: list[Any] = [value for value, is_list in zip(given, listed, strict=True) if is_list]
    if len(sizes := {len(column) for column in columns}) > 1:
        raise ValueError(f"The lists in a batch must have one length. Got lengths {sorted(sizes)}.")
    count = sizes.pop() if sizes else 1
    rows: list[Any] = [value if is_list else [value] * count for value, is_list in zip(given, listed, strict=True)]
    queries = [make_query(model, *row) for row in zip(*rows, strict=True)]
    changes = _Changes(k, bottleneck and model.config.bottleneck, list(ablate), dict(boost or {}), steer, control)
    changes.check(model, evidence)
    if max_new_tokens < 1 or batch_size < 1:
        raise ValueError("max_new_tokens and batch_size must be at least 1.")

    # Rows of a kind and of like length share a batch.
    order = sorted(range(count), key=lambda i: (queries[i].choices is None, queries[i].example.span.stop))
    results: dict[int, Explanation] = {}
    for _, group in itertools.groupby(order, key=lambda i: queries[i].choices is None):
        for batch in chunks(group, batch_size):
            found = _explain_batch(model, [queries[i] for i in batch], changes, evidence, max_new_tokens)
            results.update(zip(batch, found, strict=True))
    return [results[i] for i in range(count)] if any(listed) else results[0]


@torch.no_grad()
def stream(
    model: "PCD",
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

    def check(self, model: "PCD", evidence: int) -> None:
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

    def apply(self, model: "PCD", activations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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


def _explain_batch(
    model: "PCD", queries: list[Query], changes: _Changes, evidence: int, limit: int
) -> Iterator[Explanation]:
    examples = [query.example for query in queries]
    vectors, indices, values = changes.apply(model, read_activations(model, examples))
    blank = model.encoder.blank(vectors)
    vectors = blank if changes.control else vectors
    # One pass serves the answers and their controls.
    answers, answer_tokens = _answer(model, queries * 2, torch.cat([vectors, blank]), limit)

    for row, example in enumerate(examples):
        read = len(example.span)
        tokens = model.chat.pieces(example.input_ids[: example.span.stop])[example.span.start :]
        active = indices[row, :read], values[row, :read]
        concepts = [
            TokenConcepts(token, position, _strongest_first(model, ids, strengths))
            for token, position, ids, strengths in zip(
                tokens, example.span, active[0].tolist(), active[1].tolist(), strict=True
            )
        ]
        own, control = answers[row], answers[len(queries) + row]
        found = rank_evidence(model, example, answer_tokens[row], *active, tokens, evidence) if evidence else []
        yield Explanation(own.answer, own.probabilities, concepts, found, control, own.differs_from(control))


def _answer(
    model: "PCD", queries: list[Query], vectors: Tensor, limit: int
) -> tuple[list[Answer], list[list[list[int]]]]:
    """Each row's answer; and its tokens, followed by those of the choices that lost."""
    if not queries[0].choices:
        written = write_answers(model, [query.example for query in queries], vectors, limit)
        answers = [Answer(model.chat.decode(ids).strip(), None) for ids in written]
        return answers, [[ids or [model.chat.end_id]] for ids in written]
    answers, tokens = [], []
    for query, scores in zip(queries, choose(model, queries, vectors), strict=True):
        shares = dict(zip(query.choices or (), scores.exp().tolist(), strict=True))
        ranked = sorted(shares, key=lambda choice: -shares[choice])
        answers.append(Answer(ranked[0], shares))
        tokens.append(answer_ids(model.chat, ranked))
    return answers, tokens


def _strongest_first(model: "PCD", ids: list[int], strengths: list[float]) -> list[Concept]:
    active = (Concept(id, value, *model.describe(id)) for id, value in zip(ids, strengths, strict=True) if value)
    return sorted(active, key=lambda concept: -concept.strength)
