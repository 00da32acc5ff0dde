"""An attribution graph as SVG: tokens from left to right, and matrices from the bottom up.

Its text stays text, so any script shows as typed, and it takes the colour of the page around it.
"""

import math
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from unweave.core.subject.frozen import short_names
from unweave.core.tables import visible
from unweave.vpd.attribution import EMBEDDING, OUTPUT, Graph

UP, DOWN = "#3b82c4", "#d9603f"
ROW, DOT, LETTER, MARGIN = 30, 13, 7.3, 16
LEAST_WIDTH, MOST_EDGES = 480, 400


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    named = {name.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v) for name, v in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = text and visible(text)
    return element


def graph_svg(graph: Graph) -> str:
    """Blue edges raise their target's size, and red ones lower it. Hovering over a node names it."""
    cells = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        cells[node.site, node.position].append(index)
    sites = list(dict.fromkeys(node.site for node in graph.nodes))[::-1]
    short = short_names(site for site in sites if site not in (EMBEDDING, OUTPUT))
    titles = [short.get(site, site) for site in sites]

    left, centres = MARGIN + LETTER * max(map(len, titles)), []
    for position, token in enumerate(graph.tokens):
        crowd = max(len(members) for (_, place), members in cells.items() if place == position)
        width = MARGIN + max(DOT * crowd, LETTER * len(visible(token)), LEAST_WIDTH / len(graph.tokens))
        centres.append(left + width / 2)
        left += width
    places = {
        index: (centres[position] + DOT * (i - (len(members) - 1) / 2), ROW * (sites.index(site) + 1.5))
        for (site, position), members in cells.items()
        for i, index in enumerate(members)
    }

    width, height = left + MARGIN + LETTER * len(visible(graph.token)) / 2, ROW * (len(sites) + 2)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width:.0f} {height}", role="img")
    svg.attrib |= {"width": f"{width:.0f}", "font-family": "monospace", "font-size": "12", "fill": "currentColor"}
    for row, title in enumerate(titles):
        y = ROW * (row + 1.5)
        _add(svg, "text", title, x=0, y=y + 4, opacity="0.7")
        _add(svg, "path", d=f"M{LETTER * len(title) + 6:.0f} {y}H{left:.0f}", stroke="currentColor", opacity="0.08")
    _add(svg, "text", _flags(graph), x=0, y=12, opacity="0.7")
    _draw_edges(svg, graph, places)
    for index, node in enumerate(graph.nodes):
        x, y = places[index]
        dot = _add(svg, "circle", cx=x, cy=y, r=2.5 + 3 * node.importance)
        if node.site in (EMBEDDING, OUTPUT):
            word, shift = (graph.token, -12) if node.site == OUTPUT else (graph.tokens[node.position], 22)
            _add(svg, "text", word, x=x, y=y + shift, text_anchor="middle", font_weight="bold")
        else:
            _add(dot, "title", f"{node.site} #{node.unit}" + (f": {node.label}" if node.label else ""))
    return tostring(svg, encoding="unicode")


def _flags(graph: Graph) -> str:
    if graph.valid is None:
        return "decomposition: not measured"
    return f"decomposition: {'valid' if graph.valid else 'NOT valid'}, {'robust' if graph.robust else 'NOT robust'}"


def _draw_edges(svg: Element, graph: Graph, places: dict[int, tuple[float, float]]) -> None:
    """Activations have no common scale, so each edge is drawn as its share of what its target gets."""
    totals: dict[int, float] = defaultdict(float)
    for edge in graph.edges:
        totals[edge.target] += abs(edge.weight)
    shares = sorted(((abs(edge.weight) / totals[edge.target], edge) for edge in graph.edges), key=lambda pair: pair[0])
    for share, edge in shares[-MOST_EDGES:]:
        (x1, y1), (x2, y2), target = places[edge.source], places[edge.target], graph.nodes[edge.target]
        sign = 1 if target.site == OUTPUT else math.copysign(1, target.activation)
        curve = f"M{x1:.1f} {y1}C{x1:.1f} {(y1 + y2) / 2} {x2:.1f} {(y1 + y2) / 2} {x2:.1f} {y2}"
        style: dict[str, Any] = {"stroke_width": 0.5 + 2.5 * share, "opacity": f"{0.12 + 0.6 * share:.2f}"}
        _add(svg, "path", d=curve, fill="none", stroke=UP if edge.weight * sign > 0 else DOWN, **style)
