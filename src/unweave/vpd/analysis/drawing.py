"""An attribution graph as SVG: tokens from left to right, and matrices from the bottom up.

Its text stays text, so any script shows as typed, and it takes the colour of the page around it.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from unweave.core.markup import token_label
from unweave.core.subject.names import short_names
from unweave.core.tables import visible
from unweave.vpd.analysis.graph import EMBEDDING, OUTPUT, GraphData, Node

UP, DOWN = "#3b82c4", "#d9603f"
MOST_NODES, LABEL_LETTERS = 24, 19
BOX_WIDTH, BOX_HEIGHT, LINE, GAP, LETTER = 150, 32, 38, 10, 7.3

Point = tuple[float, float]


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    named = {name.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v) for name, v in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = text and visible(text)
    return element


def graph_svg(graph: GraphData, link: Callable[[Node], str] | None = None, most_nodes: int = MOST_NODES) -> str:
    """The most influential nodes, with their names. Blue edges raise their target's size, and red ones lower it.

    `link` gives the address that a node opens.
    """
    drawn = {id(node) for node in graph.kept[:most_nodes]}
    nodes = {i: node for i, node in enumerate(graph.nodes) if id(node) in drawn or node.site in (EMBEDDING, OUTPUT)}
    places, (width, height) = _layout(graph, nodes)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:.0f} {height:.0f}")
    svg.attrib |= {"width": f"{width:.0f}", "font-family": "monospace", "font-size": "12", "fill": "currentColor"}
    _add(svg, "text", _flags(graph), x=width, y=12, opacity="0.7", text_anchor="end")
    _draw_edges(svg, graph, places)
    short = short_names(node.site for node in graph.kept)
    for index, node in nodes.items():
        x, y = places[index]
        if node.site in (EMBEDDING, OUTPUT):
            word = graph.token if node.site == OUTPUT else graph.tokens[node.position]
            _add(svg, "text", token_label(word), x=x, y=y + 4, text_anchor="middle", font_weight="bold")
        else:
            _draw_box(_add(svg, "a", href=link(node)) if link else _add(svg, "g"), node, short[node.site], (x, y))
    return tostring(svg, encoding="unicode")


def _layout(graph: GraphData, nodes: Mapping[int, Node]) -> tuple[dict[int, Point], Point]:
    """Each node's centre, and the size of the whole. Nodes of one matrix at one token lie above each other."""
    busy = {node.position for node in nodes.values() if node.site != EMBEDDING}
    widths = [
        GAP + max(LETTER * len(token_label(token)), BOX_WIDTH * (position in busy))
        for position, token in enumerate(graph.tokens)
    ]
    left = max(0.0, LETTER * len(_flags(graph)) - sum(widths))
    centres = [left + sum(widths[:position]) + width / 2 for position, width in enumerate(widths)]
    places, top = {}, float(LINE)
    for _, members in itertools.groupby(reversed(list(nodes.items())), lambda item: item[1].site):
        stacked: Counter[int] = Counter()
        for index, node in members:
            places[index] = centres[node.position], top + LINE * stacked[node.position]
            stacked[node.position] += 1
        top += LINE * max(stacked.values()) + GAP
    return places, (left + sum(widths), top - LINE / 2)


def _draw_box(parent: Element, node: Node, site: str, centre: Point) -> None:
    x, y = centre
    _add(parent, "title", f"{node.site} #{node.unit}" + (f": {node.label}" if node.label else ""))
    corner: dict[str, Any] = {"x": x - BOX_WIDTH / 2, "y": y - BOX_HEIGHT / 2, "rx": 5}
    style = "fill:var(--node-fill,Canvas);stroke:currentColor;stroke-opacity:.4"
    _add(parent, "rect", width=BOX_WIDTH, height=BOX_HEIGHT, style=style, **corner)
    block, *path = site.split(".")
    place = f"{block} {path[-1]}" if path else block
    _add(parent, "text", f"{place} #{node.unit}", x=x, y=y - 4, text_anchor="middle", font_size=10, opacity="0.75")
    label = node.label or ""
    label = label if len(label) <= LABEL_LETTERS else f"{label[: LABEL_LETTERS - 1]}…"
    _add(parent, "text", label, x=x, y=y + 11, text_anchor="middle")


def _flags(graph: GraphData) -> str:
    if graph.valid is None:
        return "decomposition: not measured"
    return f"decomposition: {'valid' if graph.valid else 'NOT valid'}, {'robust' if graph.robust else 'NOT robust'}"


def _draw_edges(svg: Element, graph: GraphData, places: Mapping[int, Point]) -> None:
    """Activations have no common scale, so each edge is drawn as its share of what its target gets."""
    totals: dict[int, float] = defaultdict(float)
    for edge in graph.edges:
        totals[edge.target] += abs(edge.weight)
    for edge in (edge for edge in graph.edges if edge.source in places and edge.target in places):
        share, target = abs(edge.weight) / totals[edge.target], graph.nodes[edge.target]
        (x1, y1), (x2, y2) = places[edge.source], places[edge.target]
        y1, y2 = y1 - BOX_HEIGHT / 3, y2 + BOX_HEIGHT / 3
        sign = 1 if target.site == OUTPUT else math.copysign(1, target.activation)
        curve = f"M{x1:.1f} {y1}C{x1:.1f} {(y1 + y2) / 2} {x2:.1f} {(y1 + y2) / 2} {x2:.1f} {y2}"
        style: dict[str, Any] = {"stroke_width": 1 + 4 * share, "opacity": f"{0.35 + 0.6 * share:.2f}"}
        _add(svg, "path", d=curve, fill="none", stroke=UP if edge.weight * sign > 0 else DOWN, **style)
