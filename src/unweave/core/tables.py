"""Figures as tables, for the terminal, the logs and the card."""

import re
import unicodedata
from typing import Any


def flatten(metrics: dict[str, Any]) -> dict[str, float]:
    """The plain figures, and those of each row of the `groups` table, as loggers take them."""
    groups = {
        f"{group}/{name}": value for group, row in metrics.get("groups", {}).items() for name, value in row.items()
    }
    return {name: value for name, value in (metrics | groups).items() if isinstance(value, int | float)}


def format_cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " to ".join(map(format_cell, value))
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.005 else f"{value:.3f}"
    return str(value)


def table_cells(title: str, rows: dict[str, dict[str, Any]]) -> list[list[str]]:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = ([key, *(format_cell(row.get(column, "")) for column in columns)] for key, row in rows.items())
    return [[title, *columns], *cells]


def as_text(text: str) -> str:
    """Markdown that shows a user's words as they are, on one line."""
    return re.sub(r"([\\`*\[\]<>|!&])", r"\\\1", " ".join(text.split()))


def markdown_table(title: str, rows: dict[str, dict[str, Any]]) -> str:
    head, *body = ([as_text(cell) for cell in row] for row in table_cells(title, rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def visible(token: str) -> str:
    """A token with its line breaks and control characters spelt out. Joiners stay, as emoji need them."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in token)
