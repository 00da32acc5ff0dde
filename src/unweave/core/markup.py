"""HTML for notebooks and the demo. Every piece of text passes through `tag`, which escapes it."""

from typing import Any

from markupsafe import Markup, escape

from unweave.core.tables import table_cells, visible

FRAGMENT = "…"  # stands for a token that holds only part of a character
CELL = "text-align:left;padding:2px 12px 2px 0"


def tag(name: str, *content: Any, **attributes: Any) -> Markup:
    """`content` is text, or other tags. `kind` is the class, and `_` in an attribute's name is `-`."""
    names = {"class" if key == "kind" else key.replace("_", "-"): value for key, value in attributes.items()}
    opening = "".join(f' {key}="{escape(value)}"' for key, value in names.items() if value is not None)
    return Markup(f"<{name}{opening}>{Markup().join(content)}</{name}>")


def token_label(token: str) -> str:
    """A token by itself: never blank, and with its spaces shown."""
    return visible(token).replace("\ufffd", FRAGMENT).replace(" ", "␣") or FRAGMENT


def html_table(title: str, rows: dict[str, dict[str, Any]]) -> Markup:
    head, *body = table_cells(title, rows)
    lines = [tag("tr", *(tag("th", cell, style=CELL) for cell in head))]
    lines += [tag("tr", *(tag("td", cell, style=CELL) for cell in row)) for row in body]
    return tag("table", *lines)


class Result:
    """Shows as one line, and in a notebook with its tables. A subclass is a dataclass with `repr=False`."""

    def headline(self) -> str:
        raise NotImplementedError

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By title, then by row, then by column."""
        return {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline()}>"

    def _repr_html_(self) -> str:
        tables = (html_table(title, rows) for title, rows in self.tables().items() if rows)
        return str(tag("div", tag("p", tag("b", self.headline())), *tables))
