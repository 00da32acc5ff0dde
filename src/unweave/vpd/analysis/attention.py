"""What makes each head of a layer attend where it does (QK), and what it then carries (OV)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from unweave.core.markup import Result, token_label
from unweave.core.tables import visible
from unweave.vpd.analysis.heads import Heads, Side
from unweave.vpd.modeling import VPDDecomposition

OFFSETS = 16
MOST_ATTENDED_TOKENS = 128


@dataclass
class Pair:
    """A query and a key subcomponent. None stands for the matrix's bias and Δ."""

    query: int | None
    key: int | None
    strength: float  # how far their term lifts the scores that the head attends to, above the mean of those it sees
    by_offset: list[float]  # their mean term, with the key 0, 1, 2, ... tokens back
    static: list[float] | None  # ũ_qᵀR_τũ_k at those offsets, from the weights alone, as z-scores within the head
    labels: list[str | None]


@dataclass
class Carrier:
    """A value or an output subcomponent."""

    unit: int
    share: float  # of the sizes of what all of its matrix's subcomponents pass through this head
    label: str | None
    promotes: list[str]


@dataclass
class HeadReport:
    by_offset: list[float]  # the mean attention weight
    first_token: float
    pairs: list[Pair]
    values: list[Carrier]
    outputs: list[Carrier]
    pattern: list[list[float]] | None  # of the prompt, if there is one


@dataclass(repr=False)
class Attention(Result):
    """`similarity` compares what heads `read` and `write`, each beside its `_chance` level for random weights."""

    layer: int
    matrices: dict[str, str | None]
    tokens: list[str] | None
    heads: list[HeadReport]
    similarity: dict[str, Any]

    def headline(self) -> str:
        peaks = (max(enumerate(head.by_offset), key=lambda peak: peak[1]) for head in self.heads)
        listed = ", ".join(f"{offset} ({weight:.0%})" for offset, weight in peaks)
        return f"The heads of layer {self.layer} attend most at these offsets: {listed}."

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        pairs: dict[str, dict[str, Any]] = {}
        carriers: dict[str, dict[str, Any]] = {}
        for number, head in enumerate(self.heads):
            for pair in head.pairs:
                query, key = (visible(label or "") for label in pair.labels)
                peak = pair.by_offset.index(max(pair.by_offset))
                pairs[f"{number}: {pair_name(pair)}"] = {
                    "strength": pair.strength,
                    "peak offset": peak,
                    "query": query,
                    "key": key,
                }
            for kind, carrier in (*(("v", c) for c in head.values), *(("o", c) for c in head.outputs)):
                row = {"share": carrier.share, "fires at": visible(carrier.label or "")}
                carriers[f"{number}: {kind} #{carrier.unit}"] = row | {
                    "promotes": " ".join(map(token_label, carrier.promotes[:4]))
                }
        return {"head: pair": pairs, "head: carrier": carriers}


def pair_name(pair: Pair) -> str:
    return " × ".join(
        f"{side} {'rest' if unit is None else f'#{unit}'}" for side, unit in (("q", pair.query), ("k", pair.key))
    )


@torch.no_grad()
def analyse_attention(
    model: VPDDecomposition, layer: int, text: str | Int[Tensor, "rows seq"], top: int = 4
) -> Attention:
    """The `top` pairs and carriers of each head, on a prompt or on rows of token ids."""
    ids = model.encode(text, MOST_ATTENDED_TOKENS) if isinstance(text, str) else text
    if ids.shape[1] < 2 or top < 1:
        raise ValueError("Attention needs two tokens or more, and `top` must be at least 1.")
    heads, reports = Heads(model, layer, ids), []
    importances, offsets = model.importances(ids), range(min(OFFSETS, ids.shape[1]))
    for head, weights in enumerate(heads.call.weights.unbind(1)):
        by_offset = [float(weights.diagonal(-offset, 1, 2).mean()) for offset in offsets]
        pairs = _pairs(heads, head, weights, importances, offsets, top)
        values, outputs = _carriers(heads, head, weights, top)
        pattern = weights[0].tolist() if isinstance(text, str) else None
        reports.append(HeadReport(by_offset, float(weights[:, 1:, 0].mean()), pairs, values, outputs, pattern))
    matrices = {"query": heads.query.matrix, "key": heads.key.matrix}
    names = matrices | {"value": heads.value.matrix if heads.value else None, "output": heads.output}
    tokens = model.chat.pieces(ids[0].tolist()) if isinstance(text, str) else None
    return Attention(layer, names, tokens, reports, _similarity(heads))


def _pairs(
    heads: Heads, head: int, weights: Float[Tensor, "rows seq seq"], g: Mapping[str, Tensor], offsets: range, top: int
) -> list[Pair]:
    """A pair's strength is the mean over t of Σ_s (A_ts − uniform_ts)·term_ts."""
    rows, length, _ = weights.shape
    seen = heads.call.visible[:, 0].float()
    excess = heads.call.scale * (weights - seen / seen.sum(-1, keepdim=True)) / (rows * length)
    strengths: Any = 0
    for row in range(rows):
        attended = excess[row] @ heads.key.parts(row, head)
        strengths = strengths + heads.query.parts(row, head).flatten(1) @ attended.flatten(1).T
    static, pairs = _static(heads, head, g, offsets), []
    for place in strengths.flatten().topk(min(top, strengths.numel())).indices.tolist():
        q, k = divmod(place, strengths.shape[1])
        terms = heads.call.scale * heads.query.part(q, head) @ heads.key.part(k, head).mT
        by_offset = [float(terms.diagonal(-offset, 1, 2).mean()) for offset in offsets]
        query, key = (None if unit == len(side.basis) else unit for unit, side in ((q, heads.query), (k, heads.key)))
        labels = [heads.model.label(heads.query.matrix, q), heads.model.label(heads.key.matrix, k)]
        from_weights = None if query is None or key is None else static[q, k].tolist()
        pairs.append(Pair(query, key, float(strengths[q, k]), by_offset, from_weights, labels))
    return pairs


def _static(heads: Heads, head: int, g: Mapping[str, Tensor], offsets: range) -> Float[Tensor, "Cq Ck offsets"]:
    """ũ = σ·‖v‖·u, where σ is the sign of the subcomponent's mean activation where it is important."""

    def weighted(side: Side) -> Float[Tensor, "C seq d"]:
        signs = (side.a * g[side.matrix].to(side.a)).sum((0, 1)).sign()
        return (signs * heads.model.components[side.matrix].V.norm(dim=0))[:, None, None] * side.basis[:, head]

    strengths = torch.einsum("qtd,kd->qkt", weighted(heads.query)[:, : len(offsets)], weighted(heads.key)[:, 0])
    return (strengths - strengths.mean()) / strengths.std().clamp(min=1e-12)


def _channels(heads: Heads, head: int) -> slice:
    width = heads.call.value.shape[-1]
    return slice(head * width, (head + 1) * width)


def _carriers(heads: Heads, head: int, weights: Tensor, top: int) -> tuple[list[Carrier], list[Carrier]]:
    """Subcomponents by how much the vector that they send through this head varies from token to token."""
    if not (heads.value and heads.output):
        return [], []
    output, channels = heads.model.components[heads.output], _channels(heads, head)
    writes = heads.value.basis[:, head, 0] @ output.W[:, channels].float().T
    value_sizes = (weights @ heads.value.a).std((0, 1)) * writes.norm(dim=1)
    output_sizes = (heads.inputs[heads.output][..., channels].float() @ output.V[channels]).std((0, 1)) * output.U.norm(
        dim=1
    )

    def largest(matrix: str, sizes: Tensor) -> list[Carrier]:
        best, carriers = F.normalize(sizes, p=1, dim=0).topk(min(top, len(sizes))), []
        for share, id in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            unit = heads.model.units.get((matrix, id))
            carriers.append(Carrier(id, share, unit.name if unit else None, unit.promotes if unit else []))
        return carriers

    return largest(heads.value.matrix, value_sizes), largest(heads.output, output_sizes)


def _similarity(heads: Heads) -> dict[str, Any]:
    """With M = X·W_Vᵀ·W_Oᵀ on the centred inputs X: Frobenius cosines of MMᵀ (`read`) and of MᵀM (`write`)."""
    if not (heads.value and heads.output):
        return {}
    x = heads.inputs[heads.value.matrix].flatten(0, -2).float()
    x = x - x.mean(0)
    values = heads.call.value.detach().float().transpose(0, 1).flatten(1, 2)  # [heads, tokens, d]
    W = heads.model.components[heads.output].W.float()
    writes = torch.stack([W[:, _channels(heads, head)].T for head in range(len(values))])
    generator = torch.Generator().manual_seed(0)
    random_reads = torch.randn(len(values), x.shape[1], values.shape[2], generator=generator).to(x)
    own = _gram_cosines(values - values.mean(1, keepdim=True), writes)
    chance = _gram_cosines(x @ random_reads, torch.randn(writes.shape, generator=generator).to(x))
    others = ~torch.eye(len(values), dtype=torch.bool)
    levels = {f"{name}_chance": float(cosines[others].mean()) for name, cosines in chance.items() if others.any()}
    return {name: cosines.tolist() for name, cosines in own.items()} | levels


def _gram_cosines(reads: Float[Tensor, "heads tokens d"], writes: Float[Tensor, "heads d width"]) -> dict[str, Tensor]:
    """For M = AB, ⟨M_i M_iᵀ, M_j M_jᵀ⟩ = tr(B_iB_iᵀ·A_iᵀA_j·B_jB_jᵀ·A_jᵀA_i), which needs only d x d products."""
    cosines = {}
    for name, A, B in (("read", reads, writes), ("write", writes.mT, reads.mT)):
        overlaps, own = torch.einsum("ind,jne->ijde", A, A).cpu().double(), (B @ B.mT).cpu().double()
        products = ((own[:, None] @ overlaps) * (overlaps @ own[None])).sum((2, 3))
        norms = products.diagonal().sqrt().clamp(min=1e-30)
        cosines[name] = products / norms / norms[:, None]
    return cosines
