"""Editing the subject's weights through subcomponents. Each edit replaces one U[c], a rank-one change of W."""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.storage import read_json
from unweave.core.context import variable_set
from unweave.core.subject.adapters import write_lora
from unweave.core.subject.generation import Prefill
from unweave.vpd.layers.components import OVERRIDES, unit_sides, weight_of
from unweave.vpd.modeling import VPDDecomposition

NEARBY = 20  # tokens on either side of a firing
BATCH = 8


class Edit(NamedTuple):
    matrix: str
    unit: int
    write: Float[Tensor, " d_out"]  # the new U[c]
    token: int | None = None  # what it now promotes


Members = Iterable[Sequence[Any]]  # (matrix, unit) pairs, such as the `members` of one of `cluster`'s components


def scale(model: VPDDecomposition, matrix: str, unit: int, factor: float) -> Edit:
    matrix = model.find(matrix, unit)
    return Edit(matrix, unit, factor * model.components[matrix].U[unit].detach())


def remove(model: VPDDecomposition, matrix: str, unit: int) -> Edit:
    return scale(model, matrix, unit, 0.0)


def scale_all(model: VPDDecomposition, members: Members, factor: float) -> list[Edit]:
    return [scale(model, matrix, unit, factor) for matrix, unit in members]


def remove_all(model: VPDDecomposition, members: Members) -> list[Edit]:
    return scale_all(model, members, 0.0)


@torch.no_grad()
def redirect(
    model: VPDDecomposition, matrix: str, unit: int, token: str | int, windows: Tensor, strength: float = 1.0
) -> Edit:
    """Make a subcomponent write a token's unembedding.

    Where it fires in `windows`, it then adds a vector `strength` times as long as the final residual stream.
    """
    matrix, token, subject = model.find(matrix, unit), model.token_id(token), model.subject
    part, E = model.components[matrix], subject.head.layer.weight
    if unit_sides(subject.matrices(), subject.width).get(matrix) != "input" or E.shape[1] != subject.width:
        raise ValueError(f"{matrix} does not write to the stream that the head reads, so it can't be redirected.")
    activations, lengths = [], []
    for ids in windows.split(BATCH):
        inputs = model.clean_pass(ids)[1]
        fires = model.split(model.gate_values(inputs))[matrix][..., unit].cpu() > 0
        x, stream = inputs[list(model.sizes).index(matrix)], subject.residual(subject.num_layers, ids)
        activations.append((x.to(part.V) @ part.V[:, unit]).cpu()[fires])
        lengths.append(stream.float().norm(dim=-1).cpu()[fires])
    if not len(a := torch.cat(activations)):
        raise ValueError(f"{matrix} #{unit} never fires in {windows.numel():,} tokens, so it can't be redirected.")
    size = strength * torch.cat(lengths).median() / a.abs().mean() * a.mean().sign()
    direction = F.normalize((E[token] - E.mean(0)).float(), dim=0)
    return Edit(matrix, unit, float(size) * direction.to(part.U.device), token)


def _changes(model: VPDDecomposition, edits: Sequence[Edit]) -> dict[str, tuple[Tensor, Tensor]]:
    """For each matrix, the edited columns of V and the changes of their rows of U."""
    if not edits or len({edit[:2] for edit in edits}) < len(edits):
        raise ValueError("Give one or more edits, each of a different subcomponent.")
    changes = {}
    for name, part in model.components.items():
        if own := [edit for edit in edits if edit.matrix == name]:
            units, writes = [edit.unit for edit in own], torch.stack([edit.write for edit in own])
            if not writes.isfinite().all():
                raise ValueError(f"An edit of {name} is not finite.")
            changes[name] = part.V.detach()[:, units], writes - part.U.detach()[units]
    return changes


def _adding(
    model: VPDDecomposition, changes: Mapping[str, tuple[Tensor, Tensor]]
) -> contextlib.AbstractContextManager[None]:
    """Each named matrix also writes xV·change."""

    def apply(layer: nn.Module, V: Tensor, change: Tensor, x: Tensor) -> Tensor:
        return layer(x) + (x.to(V) @ V @ change).to(x)

    layers = {name: model.components[name].layer for name in changes}
    return variable_set(OVERRIDES, {name: functools.partial(apply, layers[name], *changes[name]) for name in changes})


def applied(model: VPDDecomposition, edits: Sequence[Edit]) -> contextlib.AbstractContextManager[None]:
    """While this lasts, this thread's passes of `model.masked` are the edited subject's."""
    return _adding(model, _changes(model, edits) if edits else {})


def scaled(model: VPDDecomposition, factors: Float[Tensor, " total"]) -> contextlib.AbstractContextManager[None]:
    """As `applied`, with a factor for every subcomponent. Gradients flow to the factors."""
    changes = {}
    for name, own in model.split(factors).items():
        if factors.requires_grad or (own != 1).any():
            part = model.components[name]
            changes[name] = part.V.detach(), (own.to(part.U) - 1)[:, None] * part.U.detach()
    return _adding(model, changes)


def _edited_states(model: VPDDecomposition, edits: Sequence[Edit], input_ids: Tensor) -> Tensor:
    with applied(model, edits):
        return model.masked(input_ids)


@torch.no_grad()
def generate(
    model: VPDDecomposition, edits: Sequence[Edit], prompt: str | Sequence[int], max_new_tokens: int = 20
) -> str:
    """The edited subject's greedy continuation of plain text. With no edits, the subject's own."""
    ids = model.encode(prompt, model.subject.context_length or sys.maxsize)
    with applied(model, edits):
        new = Prefill(model.masked, ids.tolist()).generate(max_new_tokens, model.chat.special_ids)[0]
    return "".join(model.chat.pieces([*ids[0].tolist(), *new])[ids.shape[1] :])


def edited_logits(model: VPDDecomposition, edits: Sequence[Edit], input_ids: Int[Tensor, "batch seq"]) -> Tensor:
    """The subject's logits with the edits in place. The model is left as it is."""
    return model.subject.head.logits(_edited_states(model, edits, input_ids))


@torch.no_grad()
def edit_effects(model: VPDDecomposition, edits: Sequence[Edit], windows: Tensor) -> dict[str, dict[str, Any]]:
    """The KL from the subject where an edited subcomponent fires, near there, and everywhere else.

    For a redirection, also the probability of its token before and after.
    """
    head, tokens = model.subject.head, list(dict.fromkeys(edit.token for edit in edits if edit.token is not None))
    firing, measures = [], []
    for ids in windows.split(BATCH):
        before, inputs = model.clean_pass(ids)
        z, after = model.split(model.gate_values(inputs)), _edited_states(model, edits, ids)
        firing.append(torch.stack([z[edit.matrix][..., edit.unit] > 0 for edit in edits]).any(0).cpu())
        figures = [head.divergence(head.target(before), after)]
        for states in (before, after) if tokens else ():
            figures.append(sum((-head.cross_entropy(states, torch.full_like(ids, token))).exp() for token in tokens))
        measures.append(torch.stack(figures, -1).cpu())
    fires, values = torch.cat(firing), torch.cat(measures)
    near = F.max_pool1d(fires.float(), 2 * NEARBY + 1, 1, NEARBY).bool()

    def row(where: Bool[Tensor, "windows seq"]) -> dict[str, Any]:
        means = values[where].mean(0).tolist() if where.any() else []
        return {"tokens": int(where.sum())} | dict(zip(("kl", "p_before", "p_after"), means, strict=False))

    return {"firing": row(fires), "nearby": row(near & ~fires), "not firing": row(~fires)}


@torch.no_grad()
def export_edited(model: VPDDecomposition, edits: Sequence[Edit], folder: str | Path, overwrite: bool = False) -> None:
    """Save the edited subject and its tokenizer as a plain transformers model."""
    config = Path(folder, "config.json")
    if config.exists() and (not overwrite or read_json(config).get("model_type") == model.config.model_type):
        raise FileExistsError(f"{folder} already holds a model.")
    edited = model.subject.twin().net
    for name, (V, change) in _changes(model, edits).items():
        owner, rows = model.place_of(name)
        layer = edited.get_submodule(owner)
        layer.weight = nn.Parameter(layer.weight.clone(), requires_grad=False)
        weight_of(layer)[rows] += (V @ change).T.to(layer.weight)
    edited.save_pretrained(folder)
    if model.tokenizer:
        model.tokenizer.save_pretrained(folder)


def export_adapter(model: VPDDecomposition, edits: Sequence[Edit], folder: str | Path) -> None:
    """Save the edits as a LoRA, for `PeftModel.from_pretrained(subject, folder)`. Each edit takes one rank."""
    reads: dict[str, list[Tensor]] = defaultdict(list)
    writes: dict[str, list[Tensor]] = defaultdict(list)
    for name, (V, change) in _changes(model, edits).items():
        owner, rows = model.place_of(name)
        whole = change.new_zeros(len(weight_of(model.subject.net.get_submodule(owner))), len(change))
        whole[rows] = change.T
        reads[owner] += V.T.unbind()
        writes[owner] += whole.T.unbind()
    rank = max(map(len, reads.values()))

    def padded(vectors: list[Tensor]) -> Float[Tensor, "rank width"]:
        return F.pad(torch.stack(vectors), (0, 0, 0, rank - len(vectors)))

    pairs = {owner: (padded(reads[owner]), padded(writes[owner]).T) for owner in reads}
    write_lora(Path(folder), model.subject.net, pairs, rank, public_name(model.config.subject_id or ""))
