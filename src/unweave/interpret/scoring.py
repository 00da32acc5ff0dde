"""Asking an LLM to write a label, and to test it. The tests follow Paulo et al. 2024 (EleutherAI's delphi)."""

import itertools
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from unweave.core.data.chat import ChatFormat
from unweave.interpret.descriptions import ordered_rightly
from unweave.interpret.harvest import Window, peak_position, pieces_of, spread

BEFORE, AFTER = 14, 4  # tokens that the LLM sees around a window's peak
LONGEST_LABEL = 80
LINEUP = 5
# Two model-written examples show a small LLM the form of an answer.
WORKED = {
    "days of the week": ["we met on <<Tuesday>> at", "shut every <<Sunday>>.", "by <<Friday>>, she"],
    'the word "near" before a place': ["a hut <<near>> the lake", "born <<near>> Oslo", "sat <<near>> the door"],
}


class Question(NamedTuple):
    prompt: str
    opening: str
    choices: Sequence[str]
    right: int


def _marks(window: Window) -> list[int]:
    """The positions within half of the peak."""
    return [i for i, value in enumerate(window.activations) if value >= max(window.activations) / 2]


def excerpt(chat: ChatFormat, window: Window, centre: int, marks: Sequence[int] = ()) -> str:
    """One line of the text around `centre`, with `marks` in << >>. The corpus can't forge a mark or a line."""
    pieces = [piece.replace("<", "‹").replace(">", "›") for piece in pieces_of(chat, window)]
    shown = range(max(0, centre - BEFORE), min(len(pieces), centre + AFTER + 1))
    text = ""
    for marked, run in itertools.groupby(shown, lambda i: i in marks):
        words = "".join(pieces[i] for i in run)
        text += f"{' ' * words.startswith(' ')}<<{words.lstrip(' ')}>>" if marked else words
    return " ".join(text.replace("\n", "⏎").split())


def label_prompt(chat: ChatFormat, windows: list[Window]) -> list[dict[str, str]]:
    def ask(lines: list[str]) -> dict[str, str]:
        marked = ", ".join(re.findall("<<(.*?)>>", "\n".join(lines)))  # a small LLM overlooks the marks
        task = f"The marked parts are: {marked}\nIn a few words, what do they have in common?"
        return {"role": "user", "content": "\n".join([*lines, task])}

    talk = [turn for label, lines in WORKED.items() for turn in (ask(lines), {"role": "assistant", "content": label})]
    return [*talk, ask([excerpt(chat, window, peak_position(window), _marks(window)) for window in windows])]


def parse_label(reply: str) -> str | None:
    line = reply.strip().partition("\n")[0].strip(" .")
    return line if any(map(str.isalnum, line)) and len(line) <= LONGEST_LABEL else None


def detection_questions(chat: ChatFormat, label: str, firing: list[Window], silent: list[Window]) -> list[Question]:
    """Whether unmarked text fits the label: for each window that fires, and a silent one cut in the same place."""

    def ask(window: Window, centre: int, right: int) -> Question:
        prompt = f"Text: {excerpt(chat, window, centre)}\nDoes the text contain this: {label}?"
        return Question(prompt, "Answer:", ("Yes", "No"), right)

    pairs = zip(firing, silent, strict=False)
    return [ask(window, peak_position(on), right) for on, off in pairs for right, window in enumerate((on, off))]


def detection_score(questions: Sequence[Question], answers: Sequence[list[float] | None]) -> float | None:
    """How often a firing text gets a higher P(yes) than a silent one, with ties as half.

    For plain yes and no, that is the balanced accuracy. With probabilities, a judge's leaning to yes costs nothing.
    """
    firing, silent = (
        [answer[0] for question, answer in zip(questions, answers, strict=True) if answer and question.right == right]
        for right in (0, 1)
    )
    return ordered_rightly(firing + silent, len(firing)) if firing and silent else None


def intruder_question(chat: ChatFormat, firing: list[Window], silent: Window, rng: random.Random) -> Question:
    """Four firing texts and a silent one, in which as many tokens are marked as in one of the others."""
    chosen = rng.sample(spread(firing, 2 * LINEUP), LINEUP - 1)
    lines = [excerpt(chat, window, peak_position(window), _marks(window)) for window in chosen]
    right = rng.randrange(LINEUP)
    lines.insert(right, excerpt(chat, silent, peak_position(chosen[0]), _marks(chosen[0])))
    numbers = [str(i + 1) for i in range(LINEUP)]
    listed = "\n".join(f"{number}. {line}" for number, line in zip(numbers, lines, strict=True))
    task = "The parts marked << >> are alike in all of these texts but one. Which is the odd one out?"
    return Question(f"{listed}\n{task}", "The odd one out is number", numbers, right)


def intruder_score(questions: Sequence[Question], answers: Sequence[list[float] | None]) -> float | None:
    hits = [a.index(max(a)) == question.right for question, a in zip(questions, answers, strict=True) if a]
    return sum(hits) / len(hits) if hits else None
