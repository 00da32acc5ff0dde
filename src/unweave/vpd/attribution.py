"""The attribution graph of one prediction.

1. The candidates are the (matrix, position, subcomponent) triples that the gate calls important for the prompt.
2. Pruning lowers their importances as far as the one token's probability allows, under random and adversarial
   masks. Pruning with m = g alone would keep a handful of nodes that fail as soon as anything else moves.
3. An edge is (∂a_target / ∂a_source)·a_source·g_source, with every other subcomponent's activation held fixed.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.core.fast.speed import holding
from unweave.vpd.components import OVERRIDES
from unweave.vpd.evaluation.metrics import PGD_STEP_SIZE, PGD_STEPS
from unweave.vpd.gates import importance, penalized_importance
from unweave.vpd.masks import Sources, mask_between, uniform
from unweave.vpd.modeling import VPDDecomposition

EMBEDDING, OUTPUT = "embedding", "output"
MOST_TOKENS = 64
PRUNING_P, PRUNING_LR = 0.3, 0.05
DRAWS = 2  # rows with random masks in each step, and as many with an adversary's
TARGETS_PER_PASS = 32


@dataclass
class Node:
    site: str  # a matrix's name, "embedding" or "output"
    position: int
    unit: int  # the subcomponent, or the token's id
    importance: float = 1.0
    activation: float = 1.0
    label: str | None = None


@dataclass
class Edge:
    source: int  # places in `Graph.nodes`
    target: int
    weight: float


@dataclass
class Graph:
    """`probabilities` are those of `token`: from the subject, from the graph's nodes alone, and under attack.

    `valid`, `robust` and `validity` are the decomposition's: a graph is no sounder than that.
    """

    tokens: list[str]
    token: str
    probabilities: dict[str, float]
    candidates: int
    nodes: list[Node]
    edges: list[Edge]
    valid: bool | None = None
    robust: bool | None = None
    validity: str = ""


class _Prediction(NamedTuple):
    """One token's log-probability after a prompt, as a function of the candidates' masks."""

    model: VPDDecomposition
    ids: Int[Tensor, "1 seq"]
    token: int
    candidates: Int[Tensor, "nodes 2"]  # position, and subcomponent counted over all matrices

    def __call__(self, masks: Float[Tensor, "rows nodes"], rest: Sources | None) -> Float[Tensor, " rows"]:
        """`rest` masks Δ and the subcomponents that are not candidates. Without it, they are off."""
        model, rows, total = self.model, len(masks), sum(self.model.sizes.values())
        flat = masks.new_zeros(rows, self.ids.shape[1], total) if rest is None else rest.subcomponents.clone()
        flat[:, self.candidates[:, 0], self.candidates[:, 1]] = masks
        deltas = {} if rest is None else dict(zip(model.sizes, rest.deltas.unbind(-1), strict=True))
        factors = {name: (V.detach(), U.detach()) for name, (V, U) in model.factors().items()}
        states = model.masked_pass(self.ids.expand(rows, -1), model.split(flat), deltas, factors)[:, -1]
        return -model.subject.head.cross_entropy(states, self.ids.new_full((rows,), self.token))

    def random_rest(self, rows: int, generator: torch.Generator) -> Sources:
        return Sources.uniform(self.model, rows, self.ids.shape[1], generator)

    def random_sources(self, rows: int, generator: torch.Generator) -> Float[Tensor, "rows nodes"]:
        return uniform(rows, len(self.candidates), device=generator.device, generator=generator).to(self.ids.device)

    def attack(self, g: Tensor, r: Tensor, rest: Sources, steps: int, step_size: float) -> Tensor:
        """Sign steps on the candidates' sources, against the token."""
        for _ in range(steps):
            r = r.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self(mask_between(g.detach(), r), rest).sum(), r)
            r = (r.detach() - step_size * slope.sign()).clamp(0, 1)
        return r


def attribution_graph(
    model: VPDDecomposition,
    prompt: str | Sequence[int],
    token: str | int | None = None,
    *,
    sparsity: float = 0.02,
    steps: int = 100,
    edges_per_node: int = 8,
    seed: int = 0,
) -> Graph:
    """Why the subject predicts `token` after `prompt`: by default, its likeliest next token.

    Args:
        prompt: Plain text, or token ids.
        sparsity: The nats of the token's log-probability that a node must be worth.
        steps: Pruning steps. With 0, every candidate stays.
        edges_per_node: How many of the strongest edges into each node to keep.
    """
    if sparsity < 0 or steps < 0 or edges_per_node < 1:
        raise ValueError("sparsity and steps can't be negative, and edges_per_node must be at least 1.")
    ids = model.encode(prompt, MOST_TOKENS)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        own = model(ids).logits[0, -1].softmax(-1)
        z = model.gate_values(model.clean_pass(ids)[1])[0].float()
    token = int(own.argmax()) if token is None else model.token_id(token)
    predict = _Prediction(model, ids, token, (z > 0).nonzero())

    with torch.enable_grad():
        g = _prune(predict, z[z > 0].clamp(max=1), sparsity, steps, generator)
        rest = predict.random_rest(2 * DRAWS, generator)
        worst = predict.attack(g, predict.random_sources(2 * DRAWS, generator), rest, PGD_STEPS, PGD_STEP_SIZE)
        nodes = _nodes(model, predict.candidates[g > 0], g[g > 0], ids[0].tolist(), token)
        weights = edge_weights(model, ids, nodes)
    probabilities = {
        "subject": float(own[token]),
        "graph": float(predict(g[None], None).exp()),
        "attacked": float(predict(mask_between(g, worst), rest).min().exp()),
    }
    strongest = weights.abs().topk(min(edges_per_node, len(nodes)), dim=1).indices.tolist()
    edges = [Edge(s, t, float(weights[t, s])) for t, sources in enumerate(strongest) for s in sources if weights[t, s]]
    *tokens, predicted = model.chat.pieces([*ids[0].tolist(), token])
    return Graph(tokens, predicted, probabilities, len(g), nodes, edges, **model.validity)


def _prune(predict: _Prediction, z: Tensor, sparsity: float, steps: int, generator: torch.Generator) -> Tensor:
    """Minimise ½·CE(random masks) + ½·CE(adversarial masks) + λ·Σ ĝ^p over the candidates' z."""
    optimizer = torch.optim.Adam([z.requires_grad_()], PRUNING_LR, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(steps, 1), 0.1 * PRUNING_LR)
    worst = predict.random_sources(DRAWS, generator)
    for _ in range(steps):  # the adversary goes on from where it was
        g, rest = importance(z), predict.random_rest(2 * DRAWS, generator)
        random = predict.random_sources(DRAWS, generator)
        worst = predict.attack(g, worst, Sources(*(r[DRAWS:] for r in rest)), steps=2, step_size=0.2)
        loss = -predict(mask_between(g, torch.cat([random, worst])), rest).mean()
        (loss + sparsity * (penalized_importance(z) + 1e-3).pow(PRUNING_P).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return z.detach().clamp(0, 1)


def _nodes(model: VPDDecomposition, kept: Tensor, g: Tensor, ids: list[int], token: int) -> list[Node]:
    """Embeddings, then subcomponents by matrix and position, then the output."""
    units = model.unit_names()
    nodes = [Node(EMBEDDING, position, id) for position, id in enumerate(ids)]
    for (position, index), value in sorted(zip(kept.tolist(), g.tolist(), strict=True), key=lambda x: x[0][::-1]):
        name, unit = units[index]
        nodes.append(Node(name, position, unit, value, label=model.label(name, unit)))
    return [*nodes, Node(OUTPUT, len(ids) - 1, token)]


def edge_weights(model: VPDDecomposition, ids: Int[Tensor, "1 seq"], nodes: list[Node]) -> Float[Tensor, "to from"]:
    """Every edge, in the whole subject. It also fills in the nodes' activations.

    The prompt is repeated, and each row differentiates one target. The output is the token's logit less the mean.
    """
    weights = torch.zeros(len(nodes), len(nodes))
    targets = [i for i, node in enumerate(nodes) if node.site != EMBEDDING]
    for start in range(0, len(targets), TARGETS_PER_PASS):
        chosen = targets[start : start + TARGETS_PER_PASS]
        computed, held = _held_pass(model, ids.expand(len(chosen), -1))
        values = [
            computed[nodes[i].site][row, nodes[i].position, nodes[i].unit]
            for row, i in enumerate(chosen)
            if nodes[i].site != OUTPUT
        ]
        if nodes[chosen[-1]].site == OUTPUT:
            logits = model.subject.head.logits(computed[OUTPUT][-1, -1])
            values.append(logits[nodes[-1].unit] - logits.mean())
        slopes = torch.autograd.grad(values, list(held.values()), materialize_grads=True)
        flows = {site: (slope * held[site]).detach().cpu() for site, slope in zip(held, slopes, strict=True)}
        for source, node in enumerate(nodes[:-1]):
            flow = flows[node.site][:, node.position]
            weights[chosen, source] = (
                node.importance * (flow.sum(-1) if node.site == EMBEDDING else flow[:, node.unit]).float()
            )
        for i, value in zip(chosen, values, strict=True):
            nodes[i].activation = float(value.detach())
    return weights


def _held_pass(model: VPDDecomposition, ids: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each site's activations twice: as computed from earlier ones, and as the leaves that later ones read."""
    computed, held = {}, {}

    def hold(site: str, value: Tensor) -> Tensor:
        computed[site], held[site] = value, value.detach().requires_grad_()
        return held[site]

    def through(name: str, x: Tensor) -> Tensor:
        part = model.components[name]
        a = x.reshape(*ids.shape, -1).to(part.V) @ part.V.detach()
        y = part.layer(x)  # the change below is 0, but reroutes the gradient that does not pass through Δ
        return y + ((hold(name, a) - a) @ part.U.detach()).to(y).view_as(y)

    overrides = {name: functools.partial(through, name) for name in model.sizes}
    with holding(OVERRIDES, overrides), model.masked.editing(0, functools.partial(hold, EMBEDDING)):
        states = model.masked(ids)
    return computed | {OUTPUT: states}, held
