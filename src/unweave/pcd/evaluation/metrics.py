"""Held-out figures of a PCD."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from unweave.pcd.data import collate, window_examples
from unweave.pcd.evaluation.controls import answer_all, share_right, tabulate
from unweave.pcd.evaluation.probe import probe_answers
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.rows import Question
from unweave.pcd.questions.tasks import Tasks


@torch.no_grad()
def window_metrics(
    model: PCD, windows: Int[Tensor, "windows seq"], middle: int, suffix: int, batch_size: int
) -> dict[str, float]:
    """The suffix loss with each row's own concepts and with another row's, and the share of concepts used.

    Context concepts never fire inside a text, so `question_metrics` counts those.
    """
    if len(windows) < 2:
        raise ValueError("Evaluation needs two held-out windows. Add text, or give `eval_dataset`.")
    batches = [collate(window_examples(part, middle, suffix), model.start_id) for part in windows.split(batch_size)]
    fired = torch.zeros_like(model.encoder.idle_tokens, dtype=torch.bool)
    parts = []
    for batch in batches:
        vectors, concepts = model.encode(model.read(batch["input_ids"], batch["read_positions"]))
        parts.append(vectors)
        if concepts is not None:
            fired[concepts.indices] = True

    def loss(vectors: Tensor) -> float:
        pairs = zip(vectors.split(batch_size), batches, strict=True)
        return sum(float(model.answer_loss(part, batch)) * len(part) for part, batch in pairs) / len(windows)

    own = torch.cat(parts)
    metrics = {"suffix_loss": loss(own), "suffix_loss_shuffled": loss(own.roll(1, 0))}
    if model.config.bottleneck:
        metrics["alive_fraction"] = float(fired[~model.encoder.is_context()].float().mean())
    return metrics | {"windows": len(windows)}


def question_metrics(model: PCD, rows: Sequence[Question], batch_size: int) -> dict[str, Any]:
    """Accuracy and its controls: overall, for each group, and for each attribute within a group."""
    if len(rows) < 2:
        raise ValueError("Evaluation needs two held-out questions. Add rows, or give `eval_questions`.")
    given = answer_all(model, rows, batch_size)
    keys = [f"{row.group}: {row.attribute}" for row in rows]
    groups, attributes = tabulate(rows, given, [row.group for row in rows]), tabulate(rows, given, keys)

    recalls = defaultdict(list)
    for key, entry in attributes.items():
        members = [i for i, own in enumerate(keys) if own == key]
        if (
            recall := _concept_recall([given[i].peaks for i in members], [rows[i].answer for i in members])
        ) is not None:
            entry["concept_recall"] = recall
            recalls[rows[members[0]].group].append(recall)
    for group, values in recalls.items():
        groups[group]["concept_recall"] = statistics.fmean(values)
    overall = sum(entry["accuracy"] * entry["rows"] for entry in groups.values()) / len(rows)
    metrics = {"answer_accuracy": overall, "groups": groups, "attributes": attributes}
    if (is_context := model.encoder.is_context()).any():
        fired = sorted(set().union(*(answers.peaks for answers in given)))
        metrics["context_alive_fraction"] = float(is_context[fired].sum() / is_context.sum())
    return metrics


def probe_metrics(model: PCD, tasks: Tasks, rows: Sequence[Question], fit_rows: int | None) -> dict[str, float]:
    """For each group that has choices, the accuracy of the better of the two linear probes."""
    rows = [row for row in rows if row.choices]
    probes = probe_answers(model, tasks, rows, fit_rows) if rows else []
    scores = {}
    for group in {row.group for row in rows}:
        members = [i for i, row in enumerate(rows) if row.group == group]
        truths = [rows[i].answer for i in members]
        scores[group] = max(share_right([answers[i] for i in members], truths) for answers in probes)
    return scores


def _concept_recall(peaks: Sequence[dict[int, float]], answers: Sequence[str]) -> float | None:
    from unweave.pcd.metrics.concept_recall import ConceptRecall

    if not (used := sorted(set().union(*peaks))) or max(Counter(answers).values()) < 4:
        return None
    strengths = [[row.get(id, 0.0) for id in used] for row in peaks]
    return ConceptRecall(keep_in_memory=True).compute(predictions=strengths, references=answers)["concept_recall"]
