"""Answering questions beside the controls that show where the answers come from."""

import dataclasses
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from unweave.core.llm import mentions
from unweave.core.subject.generation import Prefill
from unweave.pcd.asking.decoding import (
    Query,
    answer_batch,
    answer_with_controls,
    like_batches,
    make_query,
    read_activations,
    reading_batches,
)
from unweave.pcd.data import question_text
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.beliefs import CANT_TELL
from unweave.pcd.questions.rows import Question, conversation

FREE_TOKENS = 16
SOURCES = ("decoder", "shuffled", "no_concepts", "subject", "text")


class Answers(NamedTuple):
    """For one question: what each of `SOURCES` answered, and each concept's peak strength over the span."""

    given: dict[str, str]
    peaks: dict[int, float]


@torch.no_grad()
def answer_all(
    model: PCD, rows: Sequence[Question], batch_size: int, steering: Float[Tensor, "rows width"] | None = None
) -> list[Answers]:
    """Ask the decoder with a row's own concepts, with another row's and with none.

    Then ask the subject, once in the whole conversation and once with only the text of the span.
    """
    queries = [make_query(model, row.messages, row.question, row.choices, row.span) for row in rows]
    vectors, peaks = _encode_all(model, queries, batch_size, steering)
    in_order = [vectors[i] for i in range(len(rows))]
    pairs = answer_with_controls(model, queries, in_order, batch_size, FREE_TOKENS, least=FREE_TOKENS)
    answers = [
        Answers({"decoder": own.answer.answer, "no_concepts": control.answer}, peaks[i])
        for i, (own, control) in enumerate(pairs)
    ]
    donors = _donors(rows)
    for batch in tqdm(like_batches(queries, batch_size), "Answering", unit="batch", leave=False):
        asked = [queries[i] for i in batch]
        steered = None if steering is None else steering[batch]
        said = {
            "shuffled": _ask_decoder(model, asked, [vectors[donors[i]] for i in batch]),
            "subject": _ask_subject(model, [rows[i] for i in batch], asked, steered),
            "text": _ask_subject(model, [span_only(model, rows[i], queries[i]) for i in batch], asked, None),
        }
        for place, i in enumerate(batch):
            answers[i].given.update({source: texts[place] for source, texts in said.items()})
    return answers


def _encode_all(
    model: PCD, queries: Sequence[Query], batch_size: int, steering: Tensor | None
) -> tuple[dict[int, Float[Tensor, "read width"]], dict[int, dict[int, float]]]:
    """For each row, the vectors that the decoder gets, and each concept's peak strength."""
    vectors: dict[int, Tensor] = {}
    peaks: dict[int, dict[int, float]] = defaultdict(dict)
    for batch in reading_batches([query.example for query in queries], batch_size):
        activations = read_activations(model, [queries[i].example for i in batch]).float()
        if steering is not None:
            activations = activations + steering[batch, None].to(activations)
        encoded, concepts = model.encode(activations)
        for place, i in enumerate(batch):
            read = len(queries[i].example.span)
            vectors[i] = encoded[place, :read]
            if concepts is not None:
                strengths, order = concepts.values[place, :read].flatten().sort()  # a concept's last is its peak
                peaks[i] = dict(zip(concepts.indices[place].flatten()[order].tolist(), strengths.tolist(), strict=True))
    return vectors, peaks


def _ask_decoder(model: PCD, queries: Sequence[Query], vectors: list[Float[Tensor, "read width"]]) -> list[str]:
    """The vectors may be another row's, so each query gets as many placeholders as it has vectors."""
    resized = [
        query._replace(example=query.example._replace(span=range(len(own))))
        for query, own in zip(queries, vectors, strict=True)
    ]
    answers = answer_batch(model, resized, pad_sequence(vectors, batch_first=True), FREE_TOKENS)
    return [answered.answer.answer for answered in answers]


def _donors(rows: Sequence[Question]) -> dict[int, int]:
    """Whose concepts each row borrows: a random other row of its group, so that only the content differs."""
    groups = defaultdict(list)
    for i, row in enumerate(rows):
        groups[row.group].append(i)
    donors: dict[int, int] = {}
    for members in groups.values():
        random.Random(0).shuffle(members)
        donors |= dict(zip(members, members[1:] + members[:1], strict=True))
    return {i: (i + 1) % len(rows) if donor == i else donor for i, donor in donors.items()}


def _best(queries: Sequence[Query], scores: Sequence[Tensor]) -> list[str]:
    return [(query.choices or ())[int(row.argmax())] for query, row in zip(queries, scores, strict=True)]


def span_only(model: PCD, row: Question, query: Query) -> Question:
    """The row with nothing but the words that were read, as one message."""
    rendered, span = model.chat.render(row.messages), query.example.span
    start, stop = rendered.offsets[span.start][0], rendered.offsets[span.stop - 1][1]
    parts = (rendered.text[max(start, left) : min(stop, right)].strip() for left, right in rendered.messages)
    return dataclasses.replace(row, messages=conversation("\n".join(filter(None, parts))))


def _ask_subject(model: PCD, rows: Sequence[Question], queries: Sequence[Query], steering: Tensor | None) -> list[str]:
    """The question goes at the end of the user's turn. The subject sees the whole conversation."""
    chat, prompts = model.chat, []
    for row in rows:
        asking = question_text(row.question, row.choices).removesuffix("\nAnswer:")
        *earlier, last = row.messages
        if last["role"] != "user":
            earlier, last = row.messages, {"role": "user", "content": ""}
        asked = [*earlier, last | {"content": f"{last['content']}\n{asking}".strip()}]
        prompts.append(chat.answer_prompt(asked, "The answer is"))

    def steer(stream: Tensor) -> Tensor:
        tails = torch.tensor(
            [len(prompt) - query.example.span.start for prompt, query in zip(prompts, queries, strict=True)]
        )
        from_span = (torch.arange(stream.shape[1], 0, -1) <= tails[:, None]).to(stream)
        return stream if steering is None else stream + from_span[..., None] * steering[:, None].to(stream)

    prefill = Prefill(model.subject, prompts, model.subject.editing(model.config.read_layer, steer))
    if rows[0].choices:
        return _best(queries, prefill.score([[chat.continuation(f" {c}.") for c in row.choices or ()] for row in rows]))
    return [chat.decode(ids).strip() for ids in prefill.generate(FREE_TOKENS, chat.special_ids)]


def tabulate(rows: Sequence[Question], given: Sequence[Answers], keys: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Accuracy, its interval, chance and the controls, for each distinct key.

    A free answer is right if it contains the true one. `cant_tell` is how often the decoder says that it can't.
    """
    from unweave.pcd.metrics.answer_accuracy import AnswerAccuracy

    metric, table = AnswerAccuracy(keep_in_memory=True), {}
    for key in sorted(set(keys)):
        pairs = [(row, answers) for row, answers, own in zip(rows, given, keys, strict=True) if own == key]
        said = {source: [_graded(row, answers.given[source]) for row, answers in pairs] for source in SOURCES}
        truths = [row.answer for row, _ in pairs]
        table[key] = {"rows": len(pairs), **metric.compute(predictions=said["decoder"], references=truths)}
        table[key]["chance"] = sum(1 / len(row.choices) for row, _ in pairs if row.choices) / len(pairs)
        table[key] |= {source: share_right(said[source], truths) for source in SOURCES[1:]}
        if not any(row.choices for row, _ in pairs):
            table[key]["cant_tell"] = statistics.fmean(mentions(text, CANT_TELL) for text in said["decoder"])
    return table


def _graded(row: Question, text: str) -> str:
    return row.answer if not row.choices and mentions(text, row.answer) else text


def share_right(answers: Sequence[str], truths: Sequence[str]) -> float:
    return statistics.fmean(answer == truth for answer, truth in zip(answers, truths, strict=True))
