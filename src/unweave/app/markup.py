"""The demo's HTML. Every piece of text passes through `tag`, which escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gradio as gr
from markupsafe import Markup, escape

from unweave.core.checkpoint.units import Excerpt, Unit
from unweave.core.tables import visible

# Clicks on anything with `data-pick` reach Python as a click event with that value.
_PICKING = """
element.addEventListener("click", (event) => {
    const picked = event.target.closest("[data-pick]");
    if (picked) trigger("click", {pick: picked.dataset.pick});
});
"""


def panel(elem_id: str, value: str = "") -> gr.HTML:
    return gr.HTML(value, js_on_load=_PICKING, elem_id=elem_id, elem_classes="panel-html", apply_default_css=False)


def tag(name: str, *content: Any, **attributes: Any) -> Markup:
    """`content` is text, or other tags. `kind` is the class, and `_` in an attribute's name is `-`."""
    names = {"class" if key == "kind" else key.replace("_", "-"): value for key, value in attributes.items()}
    opening = "".join(f' {key}="{escape(value)}"' for key, value in names.items() if value is not None)
    return Markup(f"<{name}{opening}>{Markup().join(content)}</{name}>")


def hint(text: str) -> Markup:
    return tag("p", text, kind="hint")


def section(title: str, *content: Any) -> Markup:
    return tag("section", tag("h3", title), *content)


def token_buttons(tokens: Sequence[str], chosen: int, notes: Sequence[Any] = ()) -> Markup:
    buttons = (
        tag(
            "button",
            visible(token) or "·",
            tag("small", notes[i]) if notes else "",
            data_pick=i,
            aria_pressed=str(i == chosen).lower(),
        )
        for i, token in enumerate(tokens)
    )
    return tag("div", *buttons, kind="tokens")


def switch(key: str, name: str, label: str | None, strength: float | None, off: bool) -> Markup:
    """A unit that a click switches off, and on again."""
    return tag(
        "button",
        tag("b", name),
        tag("span", visible(label or "")),
        tag("small", "" if strength is None else f"{strength:.2f}" if strength >= 0.01 or not strength else "<0.01"),
        kind="switch",
        data_pick=key,
        aria_pressed=str(off).lower(),
        title=label and visible(label),
    )


def bars(shares: Iterable[tuple[str, float]]) -> Markup:
    rows = (
        tag("div", tag("span", visible(name)), tag("small", f"{share:.1%}"), kind="bar", style=f"--share:{share:.1%}")
        for name, share in shares
    )
    return tag("div", *rows)


def side_by_side(columns: Mapping[str, Any]) -> Markup:
    return tag("div", *(section(title, content) for title, content in columns.items()), kind="columns")


def highlighted(excerpt: Excerpt, peak: float, reach: int = 14) -> Markup:
    centre = excerpt.activations.index(max(excerpt.activations))
    pairs = list(zip(*excerpt, strict=True))[max(0, centre - reach) : centre + reach // 2]
    marks = (
        tag("mark", visible(token), style=f"--strength:{min(value / peak, 1):.2f}", title=f"{value:.2f}")
        if value > 0
        else visible(token)
        for token, value in pairs
    )
    return tag("p", *marks, kind="excerpt")


def unit_card(unit: Unit) -> Markup:
    facts = [f"{unit.site} #{unit.id}", f"fires at {unit.rate:.2%} of tokens"]
    scores = {"detection": unit.detection, "shuffled": unit.detection_shuffled, "intruder": unit.intruder}
    scored = ", ".join(f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
    return tag(
        "article",
        tag("h3", visible(unit.summary)),
        hint(" · ".join(facts)),
        tag("p", "Model-written label: ", tag("b", visible(unit.label)), f" ({scored or 'not scored'})")
        if unit.label
        else "",
        *(highlighted(excerpt, unit.peak) for excerpt in unit.examples),
        kind="unit",
    )
