"""The metrics, as `evaluate` modules. Import them late: `evaluate` takes seconds to load."""

from pathlib import Path

# For `evaluate.load(METRICS[name])`.
METRICS = {name: str(Path(__file__).with_name(f"{name}.py")) for name in ("answer_accuracy", "concept_recall")}
