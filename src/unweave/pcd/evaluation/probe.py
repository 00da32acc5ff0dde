"""A linear probe on the raw activations: how much of a word can be read with no top-k and no decoder.

Two ridge maps are fitted on training wordings, one for a word in the context and one for a word in the message.
Each picks the choice whose vector is nearest to its output. Neither sees the question.
"""

import random
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F

from unweave.core.reading.messages import Messages
from unweave.pcd.data import Example, read_example
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.rows import Question
from unweave.pcd.questions.tasks import Tasks
from unweave.pcd.word_maps import best_ridge, fit_whitening, plant_words, read_features, word_vectors

FIRST_TOKENS = 4
ROWS_PER_DIMENSION, MOST_ROWS = 16, 16_384


def _places(a: Float[Tensor, "read width"]) -> Float[Tensor, "places width"]:
    """The span's first tokens, and its mean."""
    return torch.cat([a[torch.arange(FIRST_TOKENS).clamp(max=len(a) - 1)], a.mean(0, keepdim=True)])


@torch.no_grad()
def probe_answers(model: PCD, tasks: Tasks, rows: Sequence[Question], fit_rows: int | None) -> list[list[str]]:
    """What each of the two maps answers to each row. All rows have choices."""
    fit_rows = fit_rows or min(ROWS_PER_DIMENSION * model.subject.width, MOST_ROWS)

    def example(messages: Messages, span: str | None = None) -> Example:
        return read_example(model.chat, messages, span, model.config.template_tokens)

    asked = read_features(model, [example(row.messages, row.span) for row in rows], _places)
    choices = word_vectors(model, [choice for row in rows for choice in row.choices or ()])
    answers = []
    for place in (tasks.hiding_place, tasks.stating_place):
        words, talks = plant_words(random.Random(1), tasks.context_words, place, fit_rows)
        features, vectors = read_features(model, [example(talk) for talk in talks], _places), word_vectors(model, words)
        with torch.autocast(features.device.type, enabled=False):
            whiten = fit_whitening(vectors)
            best, ridge = best_ridge(features, F.normalize(whiten(vectors), dim=1))
            options = F.normalize(whiten(choices), dim=1).split([len(row.choices or ()) for row in rows])
            picks = [int((own @ guess).argmax()) for own, guess in zip(options, ridge(asked[:, best]), strict=True)]
        answers.append([(row.choices or ())[pick] for row, pick in zip(rows, picks, strict=True)])
    return answers
