"""The Decompose tab: the subcomponents that each token needs, ablations, and the graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gradio as gr
import torch
from markupsafe import Markup

from unweave.app import markup
from unweave.app.guards import QUIET, checked, explained, textbox
from unweave.app.markup import hint, section, tag
from unweave.core.subject.names import short_names
from unweave.vpd import editing
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.attribution import attribution_graph
from unweave.vpd.modeling import VPDDecomposition

MOST_TOKENS, PREDICTIONS, MOST_IN_ROW = 24, 5, 7
EXAMPLES = ["The princess lost her", "for i in range(10", "He moved to the United"]


@dataclass(frozen=True)
class Visit:
    ids: tuple[int, ...] = ()
    token: int = 0
    off: frozenset[tuple[str, int]] = frozenset()


class DecomposeTab:
    def __init__(self, model: VPDDecomposition) -> None:
        self.model = model

    def build(self) -> None:
        gr.Markdown(
            "The subject's weights are split into rank-one **subcomponents**, and each token needs only a few. "
            "See which, remove some, and draw how they lead to the next token."
        )
        gr.HTML(self._validity(), elem_id="validity")
        visit = gr.State(Visit())
        with gr.Row(equal_height=True):
            text = textbox("Text", EXAMPLES[0], scale=5)
            button = gr.Button("Decompose", variant="primary", elem_id="decompose")
        examples = gr.Examples(EXAMPLES, text)
        tokens, predictions = markup.panel("text-tokens"), markup.panel("predictions")
        draw = gr.Button("Draw the graph for this token's prediction", elem_id="draw", visible=False)
        graph, parts = markup.panel("graph"), markup.panel("subcomponents")
        shown = [visit, tokens, predictions, parts]
        for start in (button.click, text.submit, examples.load_input_event.then):
            start(self.decompose, text, [*shown, graph, draw], **QUIET)
        tokens.click(self.pick_token, visit, [*shown, graph], **QUIET)
        parts.click(self.switch, visit, shown, **QUIET)
        draw.click(self.draw, visit, graph, **QUIET)

    def _validity(self) -> str:
        return tag("p", tag("strong", "This decomposition, on held-out text. "), self.model.validity["validity"])

    def decompose(self, text: str) -> tuple[object, ...]:
        with explained():
            checked(text=text)
            ids = tuple(self.model.encode(text, MOST_TOKENS)[0].tolist())
            return *self._shown(Visit(ids, len(ids) - 1)), "", gr.Button(visible=True)

    def pick_token(self, visit: Visit, event: gr.EventData) -> tuple[object, ...]:
        return *self._shown(replace(visit, token=int(event.pick) % len(visit.ids))), ""

    def switch(self, visit: Visit, event: gr.EventData) -> tuple[object, ...]:
        with explained():
            name, _, unit = event.pick.rpartition(":")
            return self._shown(replace(visit, off=visit.off ^ {(self.model.find(name, int(unit)), int(unit))}))

    @torch.no_grad()
    def _shown(self, visit: Visit) -> tuple[Visit, str, str, str]:
        model, ids = self.model, torch.tensor([visit.ids])
        g, pieces = model.importances(ids), model.chat.pieces(visit.ids)
        counts = torch.stack([(values[0] > 0).sum(-1).cpu() for values in g.values()]).sum(0).tolist()
        advice = f"Under each token: how many of the {sum(model.sizes.values()):,} subcomponents it needs. Click one."
        tokens = section("Tokens", hint(advice), markup.token_buttons(pieces, visit.token, counts))

        logits = {"Next token: the subject": model(ids).logits, "Only the needed ones": model(ids, g).logits}
        if visit.off:
            edits = [editing.remove(model, *unit) for unit in sorted(visit.off)]
            logits[f"The subject, with {len(edits)} removed"] = editing.edited_logits(model, edits, ids)
        columns = {}
        for title, values in logits.items():
            top = values[0, visit.token].softmax(-1).topk(PREDICTIONS)
            columns[title] = markup.bars(zip(map(self._text, top.indices.tolist()), top.values.tolist(), strict=True))

        rows = [self._row(name, title, g[name][0, visit.token], visit) for name, title in short_names(g).items()]
        advice = "From the first layer to the last, with their importances. Click one to remove it from the weights."
        parts = section(f"What “{pieces[visit.token].strip()}” needs", hint(advice), tag("div", *rows, kind="matrices"))
        return visit, tokens, markup.side_by_side(columns), parts

    def _text(self, token: int) -> str:
        return self.model.chat.pieces([token])[0]

    def _row(self, name: str, title: str, g: torch.Tensor, visit: Visit) -> Markup:
        needed = g.argsort(descending=True, stable=True)[: int((g > 0).sum())].tolist()
        units = dict.fromkeys([*needed[:MOST_IN_ROW], *sorted(unit for site, unit in visit.off if site == name)])
        switches = [
            markup.switch(
                f"{name}:{unit}", f"#{unit}", self.model.label(name, unit), float(g[unit]), (name, unit) in visit.off
            )
            for unit in units
        ]
        more = hint(f"and {len(needed) - MOST_IN_ROW} weaker") if len(needed) > MOST_IN_ROW else ""
        return tag("code", title) + tag("div", *switches or [hint("none")], more, kind="switches")

    def draw(self, visit: Visit) -> Iterator[str]:
        yield hint("Pruning the graph under attack. This takes several seconds.")
        with explained():
            graph = attribution_graph(self.model, visit.ids[: visit.token + 1])
        p, kept = graph.probabilities, len(graph.nodes) - len(graph.tokens) - 1
        summary = (
            f"{kept} of {graph.candidates} subcomponents are kept. The subject gives this token a probability of "
            f"{p['subject']:.2g}, and {p['attacked']:.2g} is left when an adversary ablates the others. Blue edges "
            "strengthen a node, and red ones weaken it. Hover over a node for its name."
        )
        yield section(
            f"Why “{graph.token.strip()}”?", hint(summary), tag("div", Markup(graph_svg(graph)), kind="graph")
        )
