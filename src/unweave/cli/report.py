"""What a command prints."""

import dataclasses
from typing import Any, NamedTuple, Self

from unweave.core.tables import format_cell, table_cells


class Report(NamedTuple):
    data: dict[str, Any]  # printed by --json
    text: str | None = None  # by default, a table of the data

    @classmethod
    def of(cls, result: Any, **more: Any) -> Self:
        """Of a `Result`."""
        text = f"{result.headline()}\n\n{cls.table(more | result.tables())}"
        return cls(dataclasses.asdict(result) | more, text)

    @staticmethod
    def table(data: dict[str, Any]) -> str:
        """Plain values as two columns, then each mapping of mappings as a grid."""
        plain = [[name, format_cell(value)] for name, value in data.items() if not isinstance(value, dict)]
        tables = [table_cells(name, rows) for name, rows in data.items() if isinstance(rows, dict) and rows]
        return "\n\n".join(_grid(cells) for cells in (plain, *tables) if cells)


def _grid(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
