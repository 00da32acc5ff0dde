"""The Browse tab: search the units of any of the models."""

from collections.abc import Mapping

import gradio as gr

from unweave.app import markup
from unweave.app.guards import QUIET, checked, explained, textbox
from unweave.app.markup import hint, tag
from unweave.core.checkpoint.modeling import UnweaveModel

PAGE = 12


class BrowseTab:
    def __init__(self, models: Mapping[str, UnweaveModel]) -> None:
        self.models = models

    def build(self) -> None:
        first = next(iter(self.models))
        with gr.Row():
            name = gr.Radio(list(self.models), value=first, label="Model", min_width=300)
            query = textbox("Search", placeholder="A word, a matrix, or #123", min_width=300)
        results = markup.panel("units", self.search(first, ""))
        gr.on([name.change, query.change], self.search, [name, query], results, trigger_mode="always_last", **QUIET)
        results.click(self.turn, [name, query], results, **QUIET)

    def turn(self, name: str, query: str, event: gr.EventData) -> str:
        return self.search(name, query, max(0, int(event.pick)))

    def search(self, name: str, query: str, start: int = 0) -> str:
        with explained():
            checked(search=query)
        if not (units := self.models[name].units):
            return hint("This checkpoint has no labels yet. Run `unweave label` on it.")
        found = units.search(query)
        page = found[start : start + PAGE]
        if not page:
            return hint(f"None of the {len(units):,} live units matches “{query}”.")
        count = (
            f"{start + 1} to {start + len(page)} of {len(found):,} units. Each is titled by the tokens where it peaks."
        )
        if scores := units.report.get("scores"):
            means = ", ".join(
                f"{key.replace('_', ' ')} {row['mean']:.2f} (chance {row['chance']})" for key, row in scores.items()
            )
            count += f" {units.report['labelled']} have a label from {units.report['llm']}. Mean scores: {means}."
        turns = {"Previous": start - PAGE, "Next": start + PAGE}
        buttons = (tag("button", word, data_pick=to) for word, to in turns.items() if 0 <= to < len(found))
        return (
            hint(count) + tag("div", *map(markup.unit_card, page), kind="cards") + tag("div", *buttons, kind="tokens")
        )
