"""A model's units, and the two Parquet files that keep them.

The examples are excerpts of the user's corpus. They have a file of their own, so that it can stay private.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from unweave.core.checkpoint.search import Index
from unweave.core.checkpoint.unit import Excerpt, Unit
from unweave.core.data.meanings import Meanings
from unweave.core.subject.names import matching_names

UNITS_NAME, EXAMPLES_NAME = "units.parquet", "examples.parquet"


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
        self.meanings: Meanings | None = None  # without them, a search finds only the words themselves
        self._index: Index | None = None

    def __missing__(self, key: tuple[str, int]) -> Unit:
        """A site may be named by a pattern, as in `matrices`."""
        sites = matching_names(key[0], dict.fromkeys(site for site, _ in self))
        if len(sites) != 1 or (sites[0], key[1]) not in self:
            raise KeyError(
                f"{key} names no live unit." if len(sites) < 2 else f"{key[0]!r} matches {', '.join(sites)}."
            )
        return self[sites[0], key[1]]

    def __repr__(self) -> str:
        return f"<Units: {len(self):,} live>"

    def search(self, query: str = "") -> list[Unit]:
        """Units whose description has each word of `query`, or one of like meaning, best first.

        `#12` asks for an id, and a word with a dot or an underscore, such as `layers.3.mlp`, for some matrices.
        """
        if self._index is None:
            self._index = Index(list(self.values()), self.meanings)
        return self._index.search(query)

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
