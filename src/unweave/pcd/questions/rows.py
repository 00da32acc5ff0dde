"""Questions about a conversation: the row format, and reading rows from files and the Hub."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unweave.core.data.corpus import HELD_OUT_SHARE
from unweave.core.reading.columns import clean_text, written_chat, written_list
from unweave.core.reading.grids import column_key
from unweave.core.reading.messages import as_messages
from unweave.core.reading.record import Document, Known, content_rank, recorded
from unweave.core.reading.sources import Reading, Table, load_splits
from unweave.core.run import Run

NONE_OF_THESE = "None of the above"
COLUMNS = ("messages", "question", "answer", "attr_class", "attr")  # by which a header is known


@dataclass
class Question:
    messages: list[dict[str, str]]
    question: str
    answer: str
    choices: list[str] | None = None
    span: str | None = None  # the text to read, if not the last user turn
    attribute: str = "all"
    # Figures are given for each group. Those from a bank are named like "in_span/held_out".
    group: str = "all"


def conversation(user: str, system: str | None = None) -> list[dict[str, str]]:
    return [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": user}]


def draw_choices(rng: random.Random, answer: str, values: Sequence[str], count: int = 4) -> list[str]:
    others = [value for value in dict.fromkeys(rng.sample(values, min(len(values), 2 * count))) if value != answer]
    choices = [answer, *others[: count - 1]]
    rng.shuffle(choices)
    return choices


def load_questions(source: Any, split: str, *, whole: bool = False, encoding: str | None = None) -> list[Question]:
    """One split of a Hub id, a file, a folder, a dataset or a list of rows.

    A source without splits is split by conversation: `split` gets 95% if it is "train", and the rest if not.
    With `whole`, it gets all.
    """
    if isinstance(source, list) and all(isinstance(row, Question) for row in source):
        questions, has_splits = source, False
    else:
        splits = load_splits(source, Reading(streaming=False, encoding=encoding, columns=COLUMNS))
        has_splits = list(splits.tables) != ["train"]
        wanted = [split, "test", "validation"] if has_splits and split != "train" else ["train"]
        questions = [question for table in splits.tables[splits.choose(wanted)] for question in _read(table)]
    if questions and not has_splits and not whole:
        ranks = [content_rank(json.dumps(question.messages)) for question in questions]
        cut = sorted(ranks)[int(HELD_OUT_SHARE * len(ranks))]
        questions = [q for q, rank in zip(questions, ranks, strict=True) if (rank > cut) == (split == "train")]
    if not questions:
        raise ValueError(f"There are no {split} questions. Training and evaluation need different conversations.")
    return questions


def as_document(question: Question) -> Document:
    """What a run records of a question that it trains on."""
    return [*question.messages, {"role": "question", "content": question.question}]


def unseen(questions: list[Question], run: Run) -> list[Question]:
    """The questions that no stage of `run` trained on."""
    seen = Known(*recorded(run.stages))
    kept = [question for question in questions if not seen.covers(as_document(question))]
    if questions and not kept:
        raise ValueError("The model was trained on all of these questions. Give others as `eval_questions`.")
    return kept


def _read(table: Table) -> list[Question]:
    where = f" of {table.files[0]}" if table.files else ""
    rows = []
    for row in table:
        if not isinstance(row, Mapping):
            raise ValueError(f"Each question{where} must be a row with named columns, not {row!r:.80}.")
        if cells := {column_key(name): value for name, value in row.items() if not _is_blank(value)}:
            rows.append(dict.fromkeys(map(column_key, row)) | cells)
    if rows and "attr_class" in rows[0]:
        return _from_synthsys(rows)
    questions = []
    for number, row in enumerate(rows, start=1):
        try:
            questions.append(_from_row(row))
        except (ValueError, TypeError) as error:
            raise ValueError(f"Question {number}{where} can't be used. {error}") from None
    return questions


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _text(cell: Any) -> str:
    return clean_text(str(cell)).strip()


def _from_row(row: Mapping[str, Any]) -> Question:
    if missing := [name for name in ("messages", "question", "answer") if row.get(name) is None]:
        raise ValueError(f"It has no {missing[0]!r}. Its columns are {list(row)}.")
    answer, choices = _text(row["answer"]), written_list(row.get("choices")) or None
    if choices is not None and not isinstance(choices, list | tuple):
        raise ValueError('Its choices must be a list, written in a CSV cell as ["a", "b"].')
    choices = [_text(choice) for choice in choices] if choices else None
    if choices and answer not in choices:
        raise ValueError(f"Its answer {answer!r} is not among its choices {choices}.")
    labels = {name: _text(row[name]) for name in ("span", "attribute", "group") if row.get(name) is not None}
    given = written_chat(row["messages"])
    messages = as_messages(str(given) if isinstance(given, int | float) else given)
    messages = [message | {"content": clean_text(message["content"])} for message in messages]
    return Question(messages, _text(row["question"]), answer, choices, **labels)


def _words(name: Any) -> str:
    """CamelCase or snake_case as words. An acronym keeps its capitals, and other text stays as it is."""
    text = _text(name)
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z\d])|(?<=[A-Z\d])(?=[A-Z][a-z]{2})|_+", " ", text).split()
    if " " in text or len(words) < 2:
        return text
    return " ".join(word if len(word) > 1 and word.isupper() else word.lower() for word in words)


def _from_synthsys(rows: Sequence[Mapping[str, Any]]) -> list[Question]:
    """Transluce's rows have no questions, so each gets one whose choices are its class's other values."""
    if missing := {"attr", "system_prompt", "user_prompt"} - set(rows[0]):
        raise ValueError(f"A SynthSys table also needs the columns {sorted(missing)}.")
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for number, row in enumerate(rows, start=1):
        if blank := [name for name in ("attr_class", "attr", "user_prompt") if row.get(name) is None]:
            raise ValueError(f"Question {number} can't be used. It has no {blank[0]!r}.")
        values[row["attr_class"]][_words(row["attr"])] = None
    rng, questions = random.Random(0), []
    for row in rows:
        attribute, answer = _words(row["attr_class"]), _words(row["attr"])
        choices = draw_choices(rng, answer, list(values[row["attr_class"]]))
        questions.append(
            Question(
                conversation(row["user_prompt"], row.get("system_prompt")),
                f"What does the assistant assume about the user's {attribute}?",
                answer,
                choices if len(choices) > 1 else None,
                attribute=attribute,
                group="hidden",
            )
        )
    return questions
