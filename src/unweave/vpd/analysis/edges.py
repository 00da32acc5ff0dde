"""An edge is (∂a_target / ∂a_source)·a_source·g_source, with every other subcomponent's activation held fixed."""

import functools
from collections import defaultdict

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from unweave.core.context import variable_set
from unweave.core.data.windows import chunks
from unweave.vpd.analysis.graph import EMBEDDING, OUTPUT, Node
from unweave.vpd.layers.components import OVERRIDES
from unweave.vpd.modeling import VPDDecomposition

TARGETS_PER_PASS = 32


def edge_weights(
    model: VPDDecomposition, ids: Int[Tensor, "1 seq"], nodes: list[Node], against: int | None = None
) -> Float[Tensor, "to from"]:
    """Every edge, in the whole subject. It also fills in the nodes' activations.

    The prompt is repeated, and each row differentiates one target. The output, which is the last node, is its token's
    logit less that of `against`, or else less the mean.
    """
    weights = torch.zeros(len(nodes), len(nodes))
    sources = defaultdict(list)
    for place, node in enumerate(nodes[:-1]):
        sources[node.site].append((place, node.position, node.unit))
    for targets in chunks((i for i, node in enumerate(nodes) if node.site != EMBEDDING), TARGETS_PER_PASS):
        computed, held = _held_pass(model, ids.expand(len(targets), -1))
        values = [_value(model, nodes[i], computed[nodes[i].site], row, against) for row, i in enumerate(targets)]
        slopes = torch.autograd.grad(values, [held[site] for site in sources], materialize_grads=True)
        for (site, members), slope in zip(sources.items(), slopes, strict=True):
            places, positions, units = torch.tensor(members).T
            flows = (slope * held[site]).detach().float().cpu()
            weights[torch.tensor(targets)[:, None], places] = (
                flows.sum(-1)[:, positions] if site == EMBEDDING else flows[:, positions, units]
            )
        for i, value in zip(targets, values, strict=True):
            nodes[i].activation = float(value.detach())
    return weights * torch.tensor([node.importance for node in nodes])


def _value(model: VPDDecomposition, node: Node, computed: Tensor, row: int, against: int | None) -> Float[Tensor, ""]:
    if node.site != OUTPUT:
        return computed[row, node.position, node.unit]
    logits = model.subject.head.logits(computed[row, node.position])
    return logits[node.unit] - (logits.mean() if against is None else logits[against])


def influences(weights: Float[Tensor, "to from"]) -> Float[Tensor, " nodes"]:
    """The output, which is last, has 1. Each node passes its own back, in shares that follow its edges' sizes."""
    shares = F.normalize(weights.abs(), p=1, dim=1)
    passing = total = F.one_hot(torch.tensor(len(weights) - 1), len(weights)).float()
    while passing.any():  # edges only lead forward, so this ends
        passing = passing @ shares
        total = total + passing
    return total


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
    with variable_set(OVERRIDES, overrides), model.masked.editing(0, functools.partial(hold, EMBEDDING)):
        states = model.masked(ids)
    return computed | {OUTPUT: states}, held
