"""Questions about a conversation: the row format, and reading rows from files and the Hub."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unweave.core.data.chat import as_messages
from unweave.core.data.corpus import HELD_OUT_SHARE, content_rank
from unweave.core.data.files import choose_split, load_splits

NONE_OF_THESE = "None of the above"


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


def load_questions(source: Any, split: str) -> list[Question]:
    """One split of a Hub id, a file, a folder, a dataset or a list of rows.

    A source without splits is split by conversation: `split` gets 95% if it is "train", and the rest if not.
    """
    if isinstance(source, list) and all(isinstance(row, Question) for row in source):
        questions, whole = source, True
    else:
        splits = load_splits(source, None, streaming=False)
        whole = list(splits) == ["train"]
        wanted = [split] if split == "train" else [split, "test", "validation"]
        tables = choose_split(splits, ["train"] if whole else wanted)
        rows = [row for table in tables for row in table]
        rows = [{str(name).strip().lower(): value for name, value in row.items()} for row in rows]
        rows = [row for row in rows if any(row.values())]
        questions = _from_synthsys(rows) if rows and "attr_class" in rows[0] else _from_rows(rows)
    if whole and questions:
        ranks = [content_rank(json.dumps(question.messages)) for question in questions]
        cut = sorted(ranks)[int(HELD_OUT_SHARE * len(ranks))]
        questions = [q for q, rank in zip(questions, ranks, strict=True) if (rank > cut) == (split == "train")]
    if not questions:
        raise ValueError(f"There are no {split} questions. Training and evaluation need different conversations.")
    return questions


def _nested(cell: Any) -> Any:
    """A CSV cell holds a list as JSON."""
    return json.loads(cell) if isinstance(cell, str) and cell.lstrip().startswith(("[{", '["')) else cell


def _from_rows(rows: Iterable[Mapping[str, Any]]) -> list[Question]:
    questions = []
    for number, row in enumerate(rows, start=1):
        try:
            if missing := [name for name in ("messages", "question", "answer") if row.get(name) in (None, "")]:
                raise ValueError(f"It has no {missing[0]!r}. Its columns are {list(row)}; a CSV file needs commas.")
            answer, choices = str(row["answer"]).strip(), _nested(row.get("choices")) or None
            if isinstance(choices, str):
                raise ValueError('Its choices must be a list, written in a CSV cell as ["a", "b"].')
            choices = choices and [str(choice).strip() for choice in choices]
            if choices and answer not in choices:
                raise ValueError(f"Its answer {answer!r} is not among its choices {choices}.")
            labels = {name: str(row[name]) for name in ("span", "attribute", "group") if row.get(name)}
            messages = as_messages(_nested(row["messages"]))
            questions.append(Question(messages, str(row["question"]).strip(), answer, choices, **labels))
        except (ValueError, TypeError) as error:
            raise ValueError(f"Question {number} can't be used. {error}") from None
    return questions


def _from_synthsys(rows: Sequence[Mapping[str, Any]]) -> list[Question]:
    """Transluce's rows have no questions, so each gets one whose choices are its class's other values."""
    if missing := {"attr", "system_prompt", "user_prompt"} - set(rows[0]):
        raise ValueError(f"A SynthSys table also needs the columns {sorted(missing)}.")
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        values[row["attr_class"]][str(row["attr"])] = None
    rng, questions = random.Random(0), []
    for row in rows:
        attribute, answer = row["attr_class"].replace("_", " "), str(row["attr"])
        choices = draw_choices(rng, answer, list(values[row["attr_class"]]))
        questions.append(
            Question(
                conversation(row["user_prompt"], row["system_prompt"]),
                f"What does the assistant assume about the user's {attribute}?",
                answer,
                choices if len(choices) > 1 else None,
                attribute=attribute,
                group="hidden",
            )
        )
    return questions
