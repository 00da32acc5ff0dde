"""The Decompose tab: the subcomponents that each token needs, removals, and the graph."""

import re
from collections.abc import Sequence
from typing import Any

import gradio as gr
import torch
from markupsafe import Markup
from torch import Tensor

from unweave.app.markup import action, bars, hint, part_row, row, section, side_by_side, static, token_link, verdict
from unweave.app.view import Page, View, site_and_id, unit_link
from unweave.core.markup import tag, token_label
from unweave.core.subject.names import short_names
from unweave.core.tables import visible
from unweave.vpd import editing
from unweave.vpd.analysis.drawing import MOST_NODES, graph_svg
from unweave.vpd.analysis.tokens import likeliest_next, needed_at_end
from unweave.vpd.attribution import ADVICE, attribution_graph
from unweave.vpd.editing import Edit
from unweave.vpd.modeling import VPDDecomposition

MOST_TOKENS, FIRST_LISTED, CONTINUED_TOKENS = 32, 18, 12
EXAMPLES = ["He moved to the United", "The princess lost", "for i in range(10"]


def predictions(model: VPDDecomposition, ids: Tensor, edits: Sequence[Edit] = ()) -> Markup:
    logits = {"The subject": model(ids).logits, "Only the needed parts": model(ids, model.importances(ids)).logits}
    if edits:
        logits[f"With {len(edits)} removed"] = editing.edited_logits(model, edits, ids)
    likeliest = {title: likeliest_next(model, own) for title, own in logits.items()}
    return side_by_side({title: bars((token_label(token), p) for token, p in top) for title, top in likeliest.items()})


def validity(model: VPDDecomposition) -> Markup:
    """Without the advice on settings, which is for whoever trains it."""
    recorded = model.validity
    words = re.sub(r" (Lower|Raise) [^.]*\.", "", recorded["validity"])
    return verdict(f"On held-out text: {words}", recorded["valid"] and recorded["robust"])


class DecomposePage(Page):
    title = "Decompose"
    defaults = {"text": EXAMPLES[0]}
    passing = ("token", "graph", "all")

    def __init__(self, key: str, name: str, model: VPDDecomposition) -> None:
        self.key, self.name, self.model = key, name, model
        self.short = short_names(model.sizes)

    def build(self) -> tuple[dict[str, Any], gr.HTML]:
        opening = (
            "The subject's weights are split into small ",
            tag("b", "subcomponents"),
            ", and each token needs only some.",
        )
        static(
            tag("p", *opening, " See which, remove a few, and draw how they lead to the next token.")
            + validity(self.model)
        )
        self.example_links({text: {"text": text} for text in EXAMPLES})
        with gr.Row(equal_height=True):
            text = gr.Textbox(self.defaults["text"], label="Text", scale=5)
            button = gr.Button("Decompose", variant="primary", elem_id=f"{self.key}-button")
        self.shown_by([button.click, text.submit], reveal="top")
        return {"text": text}, self.panel()

    def render(self, view: View) -> Markup:
        model = self.model
        if not view["text"].strip():
            raise ValueError("Write some text for the subject to read.")
        whole = model.encode(view["text"], MOST_TOKENS)
        ids = whole[:, : view.number("token", MOST_TOKENS) + 1]
        edits = editing.remove_all(model, map(site_and_id, view.members("off")))
        parts = self._tokens(view, whole, ids.shape[1] - 1), self._next(view, ids, edits), self._graph(view, ids)
        return Markup().join([*parts, self._needed(view, ids)])

    def _tokens(self, view: View, ids: Tensor, chosen: int) -> Markup:
        model = self.model
        counts = torch.cat(list(model.importances(ids).values()), -1)[0].count_nonzero(-1).tolist()
        links = [
            token_link(piece, view.link(token=i, graph=None), i == chosen, counts[i], i < len(model.header))
            for i, piece in enumerate(model.chat.pieces(ids[0].tolist()))
        ]
        legend = f"Under each token: how many of the {sum(model.sizes.values()):,} subcomponents it needs. Click one."
        return section("Tokens", row(*links), hint(legend, " ␣ is a space."), part="tokens")

    def _next(self, view: View, ids: Tensor, edits: Sequence[Edit]) -> Markup:
        content = [predictions(self.model, ids, edits)]
        if edits:
            prompt, versions = ids[0].tolist(), {"It goes on, before": [], "And after": edits}
            texts = {
                title: editing.generate(self.model, own, prompt, CONTINUED_TOKENS) for title, own in versions.items()
            }
            content.append(side_by_side({title: tag("p", visible(text), kind="said") for title, text in texts.items()}))
            content.append(action(f"Restore all {len(edits)}", view.link(off=None)))
        return section(f"What follows “{visible(self.model.chat.decode(ids[0].tolist()))}”", *content, part="next")

    def _graph(self, view: View, ids: Tensor) -> Markup:
        if "graph" not in view:
            words = "Restore all, and draw" if view.members("off") else "Draw"
            link = action(f"{words} the graph of this prediction", view.link(graph=1, off=None), reveal="graph")
            return tag("section", row(link, tag("small", "It takes several seconds.")))
        graph = attribution_graph(self.model, ids[0].tolist())
        legend = hint(
            f"{len(graph.kept)} of {graph.candidates} subcomponents are kept, and up to {MOST_NODES} of the most "
            "influential are drawn. Blue edges strengthen a node, and red ones weaken it. Click a node to open it, "
            "and scroll sideways for earlier tokens."
        )
        picture = Markup(graph_svg(graph, lambda node: unit_link(self.name, node.site, node.unit)))
        words = verdict(graph.verdict.replace(ADVICE, ""), graph.holds)
        return section(
            f"Why {token_label(graph.token)}?", words, legend, tag("div", picture, kind="graph"), part="graph"
        )

    def _needed(self, view: View, ids: Tensor) -> Markup:
        needed, removed = needed_at_end(self.model, ids), [site_and_id(member) for member in view.members("off")]
        rows = [self._part(view, self.model.find(site, id), id, "removed") for site, id in removed]
        for part in needed if "all" in view else needed[:FIRST_LISTED]:
            if part[:2] not in removed:
                rows.append(
                    self._part(view, part.matrix, part.unit, f"g {part.importance:.2g} · effect {part.effect:+.2f}")
                )
        legend = hint(
            "Strongest first: by importance g, and then by effect on the log-odds of the likeliest next token. Each is "
            "named by where it fires. Open one, or remove it from the weights."
        )
        more = (
            action(f"Show all {len(needed)}", view.link(all=1))
            if len(needed) > FIRST_LISTED and "all" not in view
            else ""
        )
        title = f"What {token_label(self.model.chat.pieces(ids[0].tolist())[-1])} needs"
        return section(title, legend, tag("div", *rows, kind="parts"), more, part="needed")

    def _part(self, view: View, site: str, id: int, detail: str) -> Markup:
        is_off = f"{site}:{id}" in view.members("off")
        link = view.link(off=view.toggled("off", f"{site}:{id}"), graph=None)
        toggle = action("Restore" if is_off else "Remove", link, reveal="next")
        name, details = self.model.label(site, id) or f"Subcomponent {id}", f"{self.short[site]} #{id} · {detail}"
        return part_row(name, details, unit_link(self.name, site, id), toggle, is_off)
