"""A module for `evaluate.load`, which copies it. So it stands alone."""

import math
from typing import Any

import datasets
import evaluate

Z_95 = 1.959964


class AnswerAccuracy(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="The share of predictions that equal their reference, with its 95% Wilson interval.",
            citation="",
            features=datasets.Features({name: datasets.Value("string") for name in ("predictions", "references")}),
        )

    def _compute(self, predictions: list[str], references: list[str]) -> dict[str, Any]:
        n = len(references)
        p = sum(a == b for a, b in zip(predictions, references, strict=True)) / n
        centre, spread = p + Z_95**2 / (2 * n), Z_95 * math.sqrt(p * (1 - p) / n + Z_95**2 / (4 * n * n))
        return {
            "accuracy": p,
            "interval": [min(1.0, max(0.0, (centre + s) / (1 + Z_95**2 / n))) for s in (-spread, spread)],
        }
