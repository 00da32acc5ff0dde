"""What is known about a model's units, and the two Parquet files that keep it.

The examples are excerpts of the user's corpus. They have a file of their own, so that it can stay private.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

UNITS_NAME, EXAMPLES_NAME = "units.parquet", "examples.parquet"
# A label is shown in place of the summary from this detection score on, if it leads its control by this margin.
TRUSTED, MARGIN = 0.85, 0.2


class Excerpt(NamedTuple):
    tokens: list[str]
    activations: list[float]


class ContextFiring(NamedTuple):
    """The units that fire after a system prompt of `opening` and `word`, by (site, id)."""

    opening: str
    word: str
    strengths: dict[tuple[str, int], float]


@dataclass
class Unit:
    """A concept or a subcomponent. The scores are None until an LLM has given them."""

    site: str
    id: int
    rate: float  # the share of tokens at which it fires or, if it has a `context`, of contexts
    peak: float
    tokens: list[str]  # those at which it peaks most often
    summary: str
    label: str | None = None
    detection: float | None = None
    detection_shuffled: float | None = None  # the same, with another unit's label
    intruder: float | None = None
    examples: list[Excerpt] = field(default_factory=list, repr=False)
    context: list[str] = field(default_factory=list, repr=False)  # words before the span that fire it, strongest first

    @property
    def name(self) -> str:
        """The LLM's label if it has proved itself, or else the summary."""
        proved = (self.detection or 0) >= max(TRUSTED, (self.detection_shuffled or 0) + MARGIN)
        return self.label if self.label and proved else self.summary


def weights_digest(tensors: Mapping[str, Tensor]) -> str:
    """Rounding to float16 leaves it unchanged."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].detach().to("cpu", torch.float16).contiguous().numpy().tobytes())
    return digest.hexdigest()


class Units(dict[tuple[str, int], Unit]):
    """Live units by (site, id). `digest` names the weights that they describe, and `report` how they were found."""

    def __init__(self, units: Iterable[Unit] = (), digest: str = "", report: dict[str, Any] | None = None) -> None:
        super().__init__(((unit.site, unit.id), unit) for unit in units)
        self.digest, self.report = digest, report or {}

    def search(self, query: str = "") -> list[Unit]:
        """Units with every word of `query` in their label, tokens, context or site; `#12` asks for an id.

        Those that most often peak at such a word come first, then those with the best labels.
        """
        words = query.casefold().split()

        def has(unit: Unit, word: str) -> bool:
            if word[0] == "#" and word[1:].isdecimal():
                return word[1:] == str(unit.id)
            return word in " ".join([unit.label or "", *unit.tokens, *unit.context, unit.site]).casefold()

        def rank(unit: Unit) -> tuple[float, ...]:
            places = (i for i, token in enumerate(unit.context or unit.tokens) if token.strip().casefold() in words)
            return next(places, math.inf), -(unit.detection or 0), -unit.rate

        return sorted((unit for unit in self.values() if all(has(unit, word) for word in words)), key=rank)

    def save(self, folder: Path, digest: str, examples: bool) -> None:
        names = [column.name for column in dataclasses.fields(Unit) if column.name != "examples"]
        tables = {UNITS_NAME: [{name: getattr(unit, name) for name in names} for unit in self.values()]}
        rows = [{"site": u.site, "id": u.id} | shown._asdict() for u in self.values() for shown in u.examples]
        if examples and rows:
            tables[EXAMPLES_NAME] = rows
        for name, content in tables.items():
            table = pa.Table.from_pylist(content, metadata={"digest": digest, "report": json.dumps(self.report)})
            pq.write_table(table, folder / name, compression="zstd", compression_level=15)

    @classmethod
    def load(cls, file: str | Path, examples_file: str | Path | None = None) -> Self:
        try:
            table = pq.read_table(file)
            about = table.schema.metadata
            units = cls(
                (Unit(**row) for row in table.to_pylist()), about[b"digest"].decode(), json.loads(about[b"report"])
            )
            if examples_file and (shown := pq.read_table(examples_file)).schema.metadata == about:
                for row in shown.to_pylist():
                    units[row["site"], row["id"]].examples.append(Excerpt(row["tokens"], row["activations"]))
        except (pa.ArrowException, KeyError, TypeError) as error:
            raise ValueError(f"The labels in {Path(file).parent} are damaged: {error!r}") from error
        return units
