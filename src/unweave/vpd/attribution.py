"""The attribution graph of one prediction.

1. The candidates are the (matrix, position, subcomponent) triples that the gate calls important for the prompt.
2. Pruning keeps those that are needed for the subject's own log-odds, under random and adversarial masks.
3. Fresh masks and attacks test what is left, and give the verdict.
4. Edges are gradients times activations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.core.markup import Result, token_label
from unweave.core.tables import visible
from unweave.vpd.analysis.behaviours import logit_difference, rival_id
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.analysis.drivers import Components, part_numbers
from unweave.vpd.analysis.edges import edge_weights, influences
from unweave.vpd.analysis.graph import EMBEDDING, OUTPUT, Edge, GraphData, Node
from unweave.vpd.analysis.pruning import Prediction, prune, tested_log_odds
from unweave.vpd.modeling import VPDDecomposition

MOST_TOKENS = 64
SPARSITY, STEPS = 0.003, 100
TOLERANCE = math.log(3)  # a graph holds while its odds stay within this factor of the subject's
ADVICE = " Lower sparsity, or use a denser decomposition."
LISTED_NODES = 15


@dataclass(repr=False)
class Graph(Result, GraphData):
    def headline(self) -> str:
        rival = f" against {self.against!r}" if self.against else ""
        return f"{self.token!r}{rival} keeps {len(self.kept)} of {self.candidates} subcomponents. {self.verdict}"

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        tests = {name: {"probability": p, "log-odds": self.log_odds[name]} for name, p in self.probabilities.items()}
        nodes = {
            f"{node.site} #{node.unit} at {node.position}": {
                "token": token_label(self.tokens[node.position]),
                "influence": node.influence,
                "label": visible(node.label or ""),
            }
            for node in self.kept[:LISTED_NODES]
        }
        return {"from": tests, "most influential": nodes}

    def _repr_html_(self) -> str:
        return super()._repr_html_() + graph_svg(self)


@torch.enable_grad()
def attribution_graph(
    model: VPDDecomposition,
    prompt: str | Sequence[int],
    token: str | int | None = None,
    *,
    against: str | int | None = None,
    components: Components | None = None,
    sparsity: float = SPARSITY,
    steps: int = STEPS,
    edges_per_node: int = 8,
    seed: int = 0,
) -> Graph:
    """Why the subject predicts `token` after `prompt`: by default, its likeliest next token.

    Args:
        prompt: Plain text, or token ids.
        against: Explain the difference between the token's logit and this one's.
        components: From `cluster`. At each position, a component's members stay or go together.
        sparsity: The nats of log-odds that a node must be worth.
        steps: Pruning steps. With 0, every candidate stays.
        edges_per_node: How many of the strongest edges into each node to keep.
    """
    if sparsity < 0 or steps < 0 or edges_per_node < 1:
        raise ValueError("sparsity and steps can't be negative, and edges_per_node must be at least 1.")
    ids = model.encode(prompt, MOST_TOKENS)
    with torch.no_grad():
        states, inputs = model.clean_pass(ids)
        logits, z = model.subject.head.logits(states[:, -1]), model.gate_values(inputs)[0].float()
    token = int(logits.argmax()) if token is None else model.token_id(token)
    rival = rival_id(model, against, token)
    aim = float(logit_difference(logits, [token], [rival]))

    candidates = (z > 0).nonzero()
    predict = Prediction(model, ids, token, rival, candidates, torch.Generator().manual_seed(seed))
    g = prune(predict, z[z > 0].clamp(max=1), _owners(model, candidates, components), aim, sparsity, steps)
    log_odds = {"subject": aim} | tested_log_odds(predict, g, aim)

    nodes = _nodes(model, candidates[g > 0], g[g > 0], ids[0].tolist(), token)
    weights = edge_weights(model, ids, nodes, rival)
    for node, influence in zip(nodes, influences(weights).tolist(), strict=True):
        node.influence = influence
    *tokens, predicted = model.chat.pieces([*ids[0].tolist(), token])
    probabilities = dict(zip(log_odds, torch.tensor(list(log_odds.values())).sigmoid().tolist(), strict=True))
    return Graph(
        tokens,
        predicted,
        None if rival is None else model.chat.token_text(rival),
        probabilities,
        log_odds,
        *judge_graph(log_odds, probabilities),
        len(g),
        nodes,
        _strongest_edges(weights, edges_per_node),
        **model.validity,
    )


def judge_graph(log_odds: Mapping[str, float], probabilities: Mapping[str, float]) -> tuple[bool, str]:
    """Whether the graph holds in every test, and that in words."""
    strays = {name for name, value in log_odds.items() if abs(value - log_odds["subject"]) > TOLERANCE}
    if strays & {"graph", "random"}:
        opening = f"The graph does not hold.{ADVICE}"
    else:
        opening = "The graph holds under random masks, but not under attack." if strays else "The graph holds."
    figures = "The subject gives {subject:.2g}, the graph alone {graph:.2g}, and the worst attack {attacked:.2g}."
    return not strays, f"{opening} {figures.format(**probabilities)}"


def _owners(model: VPDDecomposition, candidates: Tensor, components: Components | None) -> Int[Tensor, " nodes"]:
    """A number that candidates share if they are of one component, at one position."""
    parts = part_numbers(model, components).to(candidates.device)
    return (candidates[:, 0] * len(parts) + parts[candidates[:, 1]]).unique(return_inverse=True)[1]


def _strongest_edges(weights: Float[Tensor, "to from"], count: int) -> list[Edge]:
    edges = []
    for target, row in enumerate(weights):
        sources = row.abs().topk(min(count, len(row))).indices.tolist()
        edges += [Edge(source, target, float(row[source])) for source in sources if row[source]]
    return edges


def _nodes(model: VPDDecomposition, kept: Tensor, g: Tensor, ids: list[int], token: int) -> list[Node]:
    """Embeddings, then subcomponents by matrix and position, then the output."""
    units = model.unit_names()
    nodes = [Node(EMBEDDING, position, id) for position, id in enumerate(ids)]
    for (position, index), value in sorted(zip(kept.tolist(), g.tolist(), strict=True), key=lambda x: x[0][::-1]):
        name, unit = units[index]
        nodes.append(Node(name, position, unit, value, label=model.label(name, unit)))
    return [*nodes, Node(OUTPUT, len(ids) - 1, token)]
