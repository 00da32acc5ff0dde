"""The pieces of the demo's pages."""

from collections.abc import Iterable, Mapping
from typing import Any

import gradio as gr
from markupsafe import Markup

from unweave.core.checkpoint.unit import Excerpt
from unweave.core.markup import tag, token_label
from unweave.core.tables import visible

REACH = 14  # tokens of an excerpt before its peak. Half as many follow it


def static(content: Markup) -> None:
    gr.HTML(content, elem_classes="view", apply_default_css=False)


def hint(*content: Any) -> Markup:
    return tag("p", *content, kind="hint")


def verdict(text: str, is_good: bool | None = False) -> Markup:
    return tag("p", text, kind="verdict good" if is_good else "verdict")


def section(title: str, *content: Any, part: str | None = None) -> Markup:
    return tag("section", tag("h3", title), *content, data_part=part)


def row(*content: Any) -> Markup:
    return tag("div", *content, kind="row")


def side_by_side(columns: Mapping[str, Any]) -> Markup:
    return tag("div", *(section(title, content) for title, content in columns.items()), kind="columns")


def action(text: str, link: str, stays: bool = True, reveal: str | None = None) -> Markup:
    """A link that `stays` takes the boxes as they are now. `reveal` names the part of the page to scroll to."""
    return tag("a", text, href=link, kind="action", data_stays="" if stays else None, data_reveal=reveal)


def token_link(token: str, link: str, is_chosen: bool, note: Any = None, is_template: bool = False) -> Markup:
    content = token_label(token), "" if note is None else tag("small", note)
    kind = "token template" if is_template else "token"
    return tag("a", *content, href=link, kind=kind, data_stays="", aria_current=str(is_chosen).lower())


def part_row(name: str, details: str, page: str, toggle: Markup, is_off: bool) -> Markup:
    """A unit, which opens its `page`, and the action that switches it."""
    opener = tag("a", visible(name), tag("small", details), href=page)
    return tag("div", opener, toggle, kind="part off" if is_off else "part")


def bars(shares: Iterable[tuple[str, float]]) -> Markup:
    rows = (
        tag("div", tag("span", visible(name)), tag("small", f"{share:.1%}"), kind="bar", style=f"--share:{share:.1%}")
        for name, share in shares
    )
    return tag("div", *rows)


def highlighted(excerpt: Excerpt, peak: float) -> Markup:
    centre = excerpt.activations.index(max(excerpt.activations))
    pairs = list(zip(*excerpt, strict=True))[max(0, centre - REACH) : centre + REACH // 2]
    marks = []
    for token, value in pairs:
        text = visible(token) if token.strip() else token_label(token)
        strength = f"--strength:{min(value / peak, 1):.2f}"
        marks.append(tag("mark", text, style=strength, title=f"{value:.2g}") if value > 0 else visible(token))
    return tag("p", *marks, kind="excerpt")
