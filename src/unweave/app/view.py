"""What a visitor is looking at. All of it is in the address, so the server keeps nothing, and a view can be shared."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

import gradio as gr
from markupsafe import Markup

from unweave.app.markup import action, static
from unweave.core.markup import tag

MOST_CHARACTERS = 2000


class View(dict[str, str]):
    @classmethod
    def at(cls, address: str) -> Self:
        return cls(parse_qsl(address.removeprefix("#"), keep_blank_values=True))

    def link(self, **changes: Any) -> str:
        """The address of this view with some changes. None takes an entry out."""
        entries = {"tab": ""} | self | changes
        return "#" + urlencode({name: value for name, value in entries.items() if value is not None})

    def number(self, name: str, default: int = 0) -> int:
        text = self.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 10 else default

    def members(self, name: str) -> list[str]:
        return list(dict.fromkeys(filter(None, self.get(name, "").split(","))))

    def toggled(self, name: str, member: str) -> str | None:
        return ",".join(sorted(set(self.members(name)) ^ {member})) or None


def unit_link(model_name: str, site: str, id: int) -> str:
    return View().link(tab="browse", model=model_name, unit=f"{site}:{id}")


def site_and_id(key: str) -> tuple[str, int]:
    site, _, id = key.rpartition(":")
    if not id.isdecimal():
        raise ValueError("This link names a unit that does not exist.")
    return site, int(id)


class Page:
    """A tab: some boxes, and a panel that is a function of the view."""

    key: str
    title: str
    defaults: dict[str, str] = {}  # of the boxes
    # Entries of the view that mean nothing once a box has changed.
    passing: tuple[str, ...] = ()

    def build(self) -> tuple[dict[str, Any], gr.HTML]:
        """Lay the tab out, and return its boxes by name, and its panel."""
        return {}, self.panel()

    def render(self, view: View) -> Markup:
        """A `ValueError` is shown to the visitor."""
        raise NotImplementedError

    def panel(self) -> gr.HTML:
        return gr.HTML(elem_id=f"{self.key}-view", elem_classes=["view", "result"], apply_default_css=False)

    def shown_by(self, events: Iterable[Any], **options: Any) -> None:
        """Make these events show the view of what is in the boxes."""
        script = (
            f"() => {{ unweave.go({json.dumps(View().link(tab=self.key))}, {json.dumps(options | {'merge': True})}) }}"
        )
        for event in events:
            event(None, js=script)

    def example_links(self, examples: Mapping[str, Mapping[str, str]]) -> None:
        links = (action(title, View(boxes).link(tab=self.key), stays=False) for title, boxes in examples.items())
        static(tag("div", tag("small", "Examples:"), *links, kind="row"))
