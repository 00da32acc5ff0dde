"""The Browse tab: search the units of any of the models, and see one's own page."""

from collections.abc import Mapping
from typing import Any

import gradio as gr
from markupsafe import Markup

from unweave.app.markup import action, highlighted, hint, row, section, verdict
from unweave.app.view import Page, View, site_and_id
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.unit import Unit
from unweave.core.checkpoint.units import Units
from unweave.core.markup import tag, token_label
from unweave.core.tables import visible

PER_PAGE, CARD_EXCERPTS = 12, 2
GOOD_SCORE = 0.75


class BrowsePage(Page):
    key, title = "browse", "Browse"

    def __init__(self, models: Mapping[str, UnweaveModel]) -> None:
        self.models = models
        self.defaults = {"model": next(iter(models)), "search": ""}

    def build(self) -> tuple[dict[str, Any], gr.HTML]:
        with gr.Row(elem_id="search"):
            name = gr.Radio(list(self.models), value=self.defaults["model"], label="Model", min_width=300)
            search = gr.Textbox(label="Search by meaning", placeholder="royalty, layers.3.mlp or #123", min_width=300)
        self.shown_by([name.change, search.change], replace=True, within="#search")
        return {"model": name, "search": search}, self.panel()

    def render(self, view: View) -> Markup:
        if view["model"] not in self.models:
            raise ValueError("This link names a model that the demo does not have.")
        units = self.models[view["model"]].units
        if not units:
            raise ValueError("This checkpoint's units have no descriptions yet. Run `unweave label` on it.")
        if "unit" not in view:
            return self._results(view, units)
        site, id = site_and_id(view["unit"])
        if (site, id) not in units:
            raise ValueError(f"{site} #{id} hardly ever fired in the text that was read, so it has no description.")
        return self._page(view, units[site, id])

    def _results(self, view: View, units: Units) -> Markup:
        matched, start = units.search(view["search"]), view.number("start")
        if not (page := matched[start : start + PER_PAGE]):
            return hint(f"None of the {len(units):,} live units matches “{view['search']}”.")
        turns = {"Previous": start - PER_PAGE, "Next": start + PER_PAGE}
        links = [
            action(word, view.link(start=to), reveal="top") for word, to in turns.items() if 0 <= to < len(matched)
        ]
        count = hint(
            f"{start + 1} to {start + len(page)} of {len(matched):,} units, best first. Each is named by what fires it."
        )
        return count + tag("div", *(self._card(view, unit) for unit in page), kind="cards") + row(*links)

    def _card(self, view: View, unit: Unit) -> Markup:
        title = tag("h3", tag("a", visible(unit.name), href=view.link(unit=f"{unit.site}:{unit.id}")))
        excerpts = (highlighted(excerpt, unit.peak) for excerpt in unit.examples[:CARD_EXCERPTS])
        return tag("article", title, _facts(unit), *excerpts)

    def _page(self, view: View, unit: Unit) -> Markup:
        parts = [
            row(action("Back to the list", view.link(unit=None), stays=False)),
            tag("h2", visible(unit.name)),
            _facts(unit),
        ]
        if (score := unit.description_score) is not None:
            parts.append(
                verdict(
                    f"On other text, the description below tells where this unit fires with a score of {score:.2f}. "
                    f"Another unit's gets {unit.description_shuffled:.2f}. Chance is 0.5, and 1 is perfect.",
                    score >= GOOD_SCORE,
                )
            )
        if unit.label:
            scores = {"detection": unit.detection, "shuffled": unit.detection_shuffled, "intruder": unit.intruder}
            scored = ", ".join(f"{name} {value:.2f}" for name, value in scores.items() if value is not None)
            parts.append(
                tag("p", "Model-written label: ", tag("b", visible(unit.label)), f" ({scored or 'not scored'})")
            )
        for words, tokens in unit.description.items():
            parts.append(
                section(f"It {words}", row(*(tag("span", token_label(token), kind="token") for token in tokens)))
            )
        if unit.examples:
            parts.append(
                section("Examples, strongest first", *(highlighted(shown, unit.peak) for shown in unit.examples))
            )
        return Markup().join([*parts, hint("␣ is a space. This page's address opens the same view for anyone.")])


def _facts(unit: Unit) -> Markup:
    where = f"in {unit.rate:.2%} of contexts" if unit.context else f"at {unit.rate:.2%} of tokens"
    return hint(f"{unit.site} #{unit.id} · fires {where}")
