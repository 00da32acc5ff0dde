"""The record of how a model was trained and what it measured. A checkpoint keeps it as run.json."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

RUN_NAME = "run.json"

Stage = dict[str, Any]  # the settings of one call of `train`, and the checksums of what it read


@dataclass(frozen=True)
class Run:
    stages: list[Stage] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    # The name of the `text` that the metrics come from, and whether it was surely `held_out`.
    measured_on: dict[str, Any] = field(default_factory=dict)

    @property
    def last_stage(self) -> Stage:
        return self.stages[-1] if self.stages else {}

    def unmeasured(self) -> Self:
        """For weights that have changed since the figures were taken."""
        return type(self)(self.stages)

    def to_json(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if value}, indent=2) + "\n"
