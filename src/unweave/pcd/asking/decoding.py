"""From a question to the decoder's passes: reading, choosing and writing, in batches."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unweave.core.data.windows import chunks
from unweave.core.reading.messages import Conversation
from unweave.core.subject.generation import Prefill, pad
from unweave.pcd.asking.results import Answer
from unweave.pcd.data import Example, Span, answer_ids, decoder_prompt, question_text, read_example
from unweave.pcd.network import PCDNetwork


class Query(NamedTuple):
    example: Example
    choices: Sequence[Any] | None  # texts or numbers
    is_control: bool = False


class Answered(NamedTuple):
    answer: Answer
    tokens: list[list[int]]  # the answer's, followed by those of the choices that lost


def make_query(model: PCDNetwork, conversation: Conversation, question: str, choices: Any, span: Span = None) -> Query:
    if not isinstance(question, str):
        raise ValueError(f"A question is text, not {question!r}.")
    choices = None if choices is None else _checked_choices(as_list(choices))
    example = read_example(model.chat, conversation, span, model.config.template_tokens)
    example = example._replace(prompt=model.chat.encode([question_text(question, choices)])[0])
    model.subject.check_length(example.span.stop, "The conversation")
    model.subject.check_length(len(decoder_prompt(example, 0)) + 1, "The span with the question")
    return Query(example, choices)


def as_list(value: Any) -> Any:
    """An array, a series or a tensor as plain Python. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def _checked_choices(given: Any) -> list[Any]:
    choices = [] if isinstance(given, str) or not isinstance(given, Iterable) else [as_list(c) for c in given]
    if not choices or not all(isinstance(choice, str | Real) and str(choice).strip() for choice in choices):
        raise ValueError(f"`choices` must be a list of texts or numbers, none of them empty. Got {given!r}.")
    if len(choices) < 2 or min(len(set(choices)), len(set(map(str, choices)))) < len(choices):
        raise ValueError(f"`choices` needs two or more different texts. Got {given!r}.")
    return choices


def reading_batches(examples: Sequence[Example], size: int) -> Iterator[list[int]]:
    """The examples' places, in batches that give the subject like lengths."""
    return chunks(sorted(range(len(examples)), key=lambda i: examples[i].span.stop), size)


def read_activations(model: PCDNetwork, examples: Sequence[Example]) -> Float[Tensor, "batch read width"]:
    ids, _ = pad([example.input_ids[: example.span.stop] for example in examples])
    return model.read(ids, pad([example.span for example in examples])[0])


def prefill(model: PCDNetwork, examples: Sequence[Example], vectors: Tensor) -> Prefill:
    """The decoder's pass over each example's concepts and prompt."""
    prompts = [decoder_prompt(example, model.start_id) for example in examples]
    lengths = torch.tensor([len(prompt) for prompt in prompts])
    _, mask = pad([example.span for example in examples])
    # Rows may open with the same vectors, as all controls do. Each distinct one is numbered like a new token.
    numbers: dict[bytes, int] = defaultdict(itertools.count(model.subject.vocab_size).__next__)
    contents = [
        [model.start_id, *(numbers[vector.tobytes()] for vector in row[: len(example.span)]), *example.prompt]
        for example, row in zip(examples, vectors.detach().float().cpu().numpy(), strict=True)
    ]
    return Prefill(model.decoder, prompts, model.writing(vectors, mask, lengths.max() - lengths + 1), contents)


def choose(model: PCDNetwork, queries: Sequence[Query], vectors: Tensor) -> list[Float[Tensor, " choices"]]:
    """The log-probability of each choice among a query's choices."""
    choices = [answer_ids(model.chat, query.choices or ()) for query in queries]
    scores = prefill(model, [query.example for query in queries], vectors).score(choices)
    return [row.log_softmax(0) for row in scores]


def like_batches(queries: Sequence[Query], size: int) -> list[list[int]]:
    """The queries' places, in batches of like length: those with choices, then free ones, then free controls."""
    kinds = [0 if query.choices else 1 + query.is_control for query in queries]
    lengths = [(query.is_control, len(decoder_prompt(query.example, 0))) for query in queries]  # controls open alike
    order = sorted(range(len(queries)), key=lengths.__getitem__)
    return [batch for kind in range(3) for batch in chunks((i for i in order if kinds[i] == kind), size)]


def answer_batch(model: PCDNetwork, queries: Sequence[Query], vectors: Tensor, limit: int) -> list[Answered]:
    """Each row's answer. Either all have choices, or all are free and get up to `limit` tokens."""
    if not queries[0].choices:
        written = prefill(model, [query.example for query in queries], vectors).generate(limit, {model.chat.end_id})
        return [Answered(Answer(model.chat.decode(ids).strip(), None), [ids or [model.chat.end_id]]) for ids in written]
    answers = []
    for query, scores in zip(queries, choose(model, queries, vectors), strict=True):
        shares = dict(zip(query.choices or (), scores.exp().tolist(), strict=True))
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        answers.append(Answered(Answer(ranked[0], shares), answer_ids(model.chat, ranked)))
    return answers


def answer_with_controls(
    model: PCDNetwork,
    queries: Sequence[Query],
    vectors: Sequence[Float[Tensor, "read width"]],
    size: int,
    limit: int,
    least: int,
) -> list[tuple[Answered, Answer]]:
    """Each row's answer, and what the decoder says with no concepts, in batches of `size`.

    Of the conversation, a control depends only on the span's length, so one serves many rows. A free one tends to
    ramble, so it is cut once it has `least` tokens and is longer than the answer.
    """
    keys = [(len(query.example.span), tuple(query.example.prompt), repr(query.choices)) for query in queries]
    distinct = dict(zip(keys, queries, strict=True))
    asked = [*queries, *(query._replace(is_control=True) for query in distinct.values())]
    given = [*vectors, *(model.encoder.blank(length) for length, _, _ in distinct)]
    answers: dict[int, Answered] = {}
    cuts: dict[int, int] = {}  # for each free answer, the tokens that its control needs
    for batch in like_batches(asked, size):
        most = max(cuts.values(), default=limit) if asked[batch[0]].is_control else limit
        padded = pad_sequence([given[i] for i in batch], batch_first=True)
        answers |= zip(batch, answer_batch(model, [asked[i] for i in batch], padded, most), strict=True)
        free = [i for i in batch if not (asked[i].choices or asked[i].is_control)]
        cuts |= {i: min(limit, max(least, len(answers[i].tokens[0]) + 1)) for i in free}

    def cut(control: Answered, most: int) -> Answer:
        if most == limit or len(control.tokens[0]) < most:
            return control.answer
        return Answer(f"{model.chat.decode(control.tokens[0][:most]).strip()} …".lstrip(), None)

    controls = {key: answers[i] for i, key in enumerate(distinct, len(queries))}
    return [(answers[i], cut(controls[key], cuts.get(i, limit))) for i, key in enumerate(keys)]
