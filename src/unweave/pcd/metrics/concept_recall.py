"""A module for `evaluate.load`, which copies it. So it stands alone."""

import datasets
import evaluate
import numpy as np


class ConceptRecall(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=(
                "How well one concept tells a value of an attribute from its other values. A prediction holds "
                "each concept's peak strength over a row. The concept and its threshold are chosen on half of "
                "each value's rows, and balanced accuracy is measured on the other half. Chance is 0.5. The "
                "result is the mean over values that have at least four rows."
            ),
            citation="",
            features=datasets.Features(
                {"predictions": datasets.List(datasets.Value("float32")), "references": datasets.Value("string")}
            ),
        )

    def _compute(self, predictions: list[list[float]], references: list[str]) -> dict[str, float | None]:
        strengths, labels = np.array(predictions), np.array(references)
        choosing = np.zeros(len(labels), bool)
        for value in set(references):
            choosing[np.flatnonzero(labels == value)[::2]] = True
        scores = []
        for value in sorted(set(references)):
            has = labels == value
            if has.sum() < 4 or not (~has & ~choosing).any():
                continue
            positives, negatives = strengths[has & choosing], strengths[~has & choosing]
            # Each positive row's strength is a candidate threshold, for each concept.
            fit = np.stack([(positives >= t).mean(0) + (negatives < t).mean(0) for t in positives])
            # Of equally good ones, take the widest gap above the negatives, and cut in its middle.
            below = np.stack([np.where(negatives < t, negatives, 0).max(0) for t in positives])
            best = np.unravel_index(np.where(fit == fit.max(), positives - below, -np.inf).argmax(), fit.shape)
            fires = strengths[:, best[1]] >= (positives[best] + below[best]) / 2
            scores.append((fires[has & ~choosing].mean() + (~fires[~has & ~choosing]).mean()) / 2)
        return {"concept_recall": float(np.mean(scores)) if scores else None}
