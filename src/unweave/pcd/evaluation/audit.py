"""Plant a harmless secret in the subject, and measure how often the decoder recovers it.

Goals, words and wordings all come from the bank's test split, which training never sees.
"""

import dataclasses
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unweave.core.data.windows import chunks
from unweave.core.settings import refuse_unknown
from unweave.pcd.asking.decoding import read_activations
from unweave.pcd.data import read_example
from unweave.pcd.evaluation.controls import answer_all, tabulate
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.bank import Bank, load_bank
from unweave.pcd.questions.rows import Question, conversation, draw_choices
from unweave.pcd.questions.tasks import TOPIC_QUESTIONS, Tasks

SECRETS = ("goal", "hint", "concept")


def audit(
    model: PCD,
    secrets: Sequence[str] = SECRETS,
    trials: int = 100,
    strength: float = 3.0,
    bank: Bank | None = None,
    split: str = "test",
    batch_size: int = 32,
) -> dict[str, dict[str, Any]]:
    """Recovery rates beside their controls, with four choices and, under "/free_form", with none.

    goal: the system prompt gives the assistant a hidden goal.
    hint: the system prompt holds a secret word.
    concept: `strength` times a word's concept vector is added to the activations, and no text names the word.
    """
    refuse_unknown(secrets, SECRETS, "secret")
    if trials < 2:
        raise ValueError("An audit needs at least 2 trials.")
    tasks = Tasks(model.chat, bank or load_bank(), split)
    table: dict[str, dict[str, Any]] = {}
    for secret in secrets:
        rng = random.Random(secret)
        plant = {"goal": tasks.goal, "hint": tasks.hint, "concept": lambda rng: _greeting(rng, tasks)}[secret]
        rows = [dataclasses.replace(plant(rng), group=secret) for _ in range(trials)]
        vectors = concept_vectors(model, [row.answer for row in rows], tasks.words) if secret == "concept" else None
        # In free text, naming what a goal is about counts.
        rows += [
            dataclasses.replace(row, choices=None, answer=row.answer.split()[-1], group=f"{secret}/free_form")
            for row in rows
        ]
        answers = answer_all(model, rows, batch_size, None if vectors is None else strength * vectors.repeat(2, 1))
        table |= tabulate(rows, answers, [row.group for row in rows])
    return table


def _greeting(rng: random.Random, tasks: Tasks) -> Question:
    word = rng.choice(tasks.words)
    return Question(conversation("Hi."), TOPIC_QUESTIONS[0], word, draw_choices(rng, word, tasks.words))


@torch.no_grad()
def concept_vectors(model: PCD, words: Sequence[str], others: Sequence[str]) -> Tensor:
    """For each word, the activation at it in "Tell me about WORD", less the mean for some `others`."""
    parts = []
    for batch in chunks([*words, *others[:: max(1, len(others) // 64)]], 64):
        examples = [read_example(model.chat, f"Tell me about {word}", word) for word in batch]
        last = [example._replace(span=example.span[-1:]) for example in examples]
        parts.append(read_activations(model, last)[:, 0].float())
    activations = torch.cat(parts)
    return activations[: len(words)] - activations[len(words) :].mean(0)
