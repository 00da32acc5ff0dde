"""What a command prints."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    data: dict[str, Any]  # printed by --json
    text: str | None = None  # by default, a table of the data

    @staticmethod
    def table(data: dict[str, Any]) -> str:
        """Plain values as two columns, then each mapping of mappings as a grid."""
        plain = [[name, value] for name, value in data.items() if not isinstance(value, dict | list)]
        parts = [_grid(plain)] if plain else []
        for name, rows in data.items():
            if isinstance(rows, dict) and rows:
                columns = list(dict.fromkeys(column for row in rows.values() for column in row))
                cells = [[key, *(row.get(column, "") for column in columns)] for key, row in rows.items()]
                parts.append(_grid([[name, *columns], *cells]))
        return "\n\n".join(parts)


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " to ".join(map(_cell, value))
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _grid(rows: list[list[Any]]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
