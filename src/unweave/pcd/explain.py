"""Asking a PCD: answers, the concepts that they came from, and what happens when concepts change."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.data.chat import Conversation
from unweave.core.data.corpus import chunks
from unweave.core.subject.generation import Prefill, pad
from unweave.pcd.data import Example, Span, answer_ids, decoder_prompt, question_text, read_example

if TYPE_CHECKING:
    from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

SITE = "concepts"


@dataclass
class Concept:
    id: int
    strength: float
    label: str | None = None


@dataclass
class TokenConcepts:
    """A token that was read, and its active concepts, strongest first."""

    token: str
    position: int
    concepts: list[Concept]


@dataclass
class Evidence:
    """A concept that the answer rests on: ablating it lowers the answer's log-probability by `effect`."""

    id: int
    effect: float
    tokens: list[str]
    label: str | None = None


@dataclass
class Explanation:
    answer: str
    probabilities: dict[str, float] | None
    concepts: list[TokenConcepts]
    evidence: list[Evidence] = field(default_factory=list)


class Query(NamedTuple):
    example: Example
    choices: Sequence[str] | None


def make_query(
    model: "PCD", conversation: Conversation, question: str, choices: Sequence[str] | None, span: Span = None
) -> Query:
    if not isinstance(question, str):
        raise ValueError(f"A question is text, not {question!r}.")
    if choices is not None:
        if isinstance(choices, str) or not all(isinstance(c, str) and c.strip() for c in choices):
            raise ValueError(f"`choices` must be a list of texts that are not empty. Got {choices!r}.")
        if len(choices) < 2 or len(set(choices)) < len(choices):
            raise ValueError(f"`choices` needs two or more different texts. Got {choices!r}.")
    example = read_example(model.chat, conversation, span)
    example = example._replace(prompt=model.chat.encode([question_text(question, choices)])[0])
    model.subject.check_length(example.span.stop, "The conversation")
    model.subject.check_length(len(decoder_prompt(example, 0)) + 1, "The span with the question")
    return Query(example, choices)


def read_activations(model: "PCD", examples: Sequence[Example]) -> Float[Tensor, "batch read width"]:
    ids, _ = pad([example.input_ids[: example.span.stop] for example in examples])
    return model.read(ids, pad([example.span for example in examples])[0])


def prefill(model: "PCD", examples: Sequence[Example], vectors: Tensor) -> Prefill:
    """The decoder's pass over each example's concepts and prompt."""
    prompts = [decoder_prompt(example, model.start_id) for example in examples]
    lengths = torch.tensor([len(prompt) for prompt in prompts])
    _, mask = pad([example.span for example in examples])
    return Prefill(model.decoder, prompts, model.writing(vectors, mask, lengths.max() - lengths + 1))


def choose(model: "PCD", queries: Sequence[Query], vectors: Tensor) -> list[Float[Tensor, " choices"]]:
    """The log-probability of each choice among a query's choices."""
    choices = [answer_ids(model.chat, query.choices or ()) for query in queries]
    scores = prefill(model, [query.example for query in queries], vectors).score(choices)
    return [row.log_softmax(0) for row in scores]


def write_answers(model: "PCD", examples: Sequence[Example], vectors: Tensor, limit: int) -> list[list[int]]:
    return prefill(model, examples, vectors).generate(limit, {model.chat.end_id})


@torch.no_grad()
def explain(
    model: "PCD",
    conversation: Conversation | Sequence[Conversation],
    question: str | Sequence[str] = "",
    choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None,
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
        choices: Answers to choose from. Without them the decoder writes its own.
        span: What is read. By default the last user turn and the template tokens after it; otherwise a piece
            of a message's text, or (start, stop) token positions.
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
    given = (conversation, question, choices, span)
    listed = (
        not isinstance(conversation, str) and not any(isinstance(item, Mapping) for item in conversation),
        isinstance(question, list | tuple),
        bool(choices) and not any(isinstance(item, str) for item in choices or ()),
        isinstance(span, list) and not all(isinstance(item, int) for item in span),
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
    vectors = model.encoder.blank(vectors) if changes.control else vectors
    scores = choose(model, queries, vectors) if queries[0].choices else None
    written = None if scores else write_answers(model, examples, vectors, limit)

    for row, (example, choices) in enumerate(queries):
        read = len(example.span)
        tokens = model.chat.pieces(example.input_ids[: example.span.stop])[example.span.start :]
        active = indices[row, :read], values[row, :read]
        concepts = [
            TokenConcepts(token, position, _strongest_first(model, ids, strengths))
            for token, position, ids, strengths in zip(
                tokens, example.span, active[0].tolist(), active[1].tolist(), strict=True
            )
        ]
        if scores and choices:
            best = int(scores[row].argmax())
            result = Explanation(choices[best], dict(zip(choices, scores[row].exp().tolist(), strict=True)), concepts)
            rivals = answer_ids(model.chat, [choices[best], *choices[:best], *choices[best + 1 :]])
        elif written:
            result = Explanation(model.chat.decode(written[row]).strip(), None, concepts)
            rivals = [written[row] or [model.chat.end_id]]
        if evidence:
            result.evidence = _rank_evidence(model, example, rivals, *active, tokens, evidence)
        yield result


def _strongest_first(model: "PCD", ids: list[int], strengths: list[float]) -> list[Concept]:
    active = (
        Concept(id, strength, model.label(SITE, id)) for id, strength in zip(ids, strengths, strict=True) if strength
    )
    return sorted(active, key=lambda concept: -concept.strength)


def _rank_evidence(
    model: "PCD",
    example: Example,
    answers: list[list[int]],
    indices: Tensor,
    values: Tensor,
    tokens: list[str],
    count: int,
) -> list[Evidence]:
    """Shortlist concepts by gradient times strength, then ablate each and measure the fall of `answers[0]`."""

    def support(strengths: Float[Tensor, "rows read k"]) -> Tensor:
        vectors = model.encoder.embed(indices.expand(len(strengths), -1, -1), strengths)
        scores = torch.stack(prefill(model, [example] * len(vectors), vectors).score([answers] * len(vectors)))
        return (scores.log_softmax(1) if len(answers) > 1 else scores)[:, 0]

    with torch.inference_mode(False), torch.enable_grad():
        indices, values = indices.clone(), values.clone().requires_grad_()
        whole = support(values[None])[0]
        (slope,) = torch.autograd.grad(whole, values)
    ids, place = indices.unique(return_inverse=True)
    estimate = values.new_zeros(len(ids)).index_add(0, place.flatten(), (slope * values).flatten())
    shortlist = ids[estimate.topk(min(2 * count, len(ids))).indices]
    fires = (indices == shortlist[:, None, None]) & (values != 0)
    effects = whole - support(values.masked_fill(fires, 0))
    ranked = [
        Evidence(id, effect, list(itertools.compress(tokens, where)), model.label(SITE, id))
        for id, effect, where in zip(shortlist.tolist(), effects.tolist(), fires.any(-1).tolist(), strict=True)
        if effect > 0 and any(where)
    ]
    return sorted(ranked, key=lambda found: -found.effect)[:count]
