"""A layer's queries, keys and values as sums over subcomponents, for any architecture.

Between a matrix's output and the attention kernel lie a split into heads and a rotation by position. Both are linear.
So the subject is run with that output replaced by U[c], and what reaches the kernel is subcomponent c's share.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from unweave.core.context import variable_set
from unweave.vpd.layers.components import OVERRIDES, watching
from unweave.vpd.modeling import VPDDecomposition

RECORDED = "unweave_recorded"
ROLES = ("query", "key", "value")
ROWS_PER_PASS = 64


class Call(NamedTuple):
    """What an attention kernel got and gave. Grouped keys and values are repeated for each of their heads."""

    module: nn.Module
    query: Float[Tensor, "rows heads seq d"]
    key: Float[Tensor, "rows heads seq d"]
    value: Float[Tensor, "rows heads seq d"]
    visible: Bool[Tensor, "#rows 1 seq seq"]
    scale: float
    weights: Float[Tensor, "rows heads seq seq"]
    output: Float[Tensor, "rows seq width"]


_CALLS: ContextVar[list[Call]] = ContextVar("calls")


def _record(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Any:
    """The subject's own plain attention, which also gives its weights."""
    if not (attend := getattr(inspect.getmodule(module), "eager_attention_forward", None)):
        raise ValueError(f"{type(module).__name__} has no plain attention function to watch.")
    output, weights = attend(module, q, k, v, mask, **options)
    k, v = (grouped.repeat_interleave(q.shape[1] // grouped.shape[1], 1) for grouped in (k, v))
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    _CALLS.get().append(Call(module, q, k, v, mask == 0, scale, weights.detach().float(), output.flatten(2)))
    return output, weights


AttentionInterface.register(RECORDED, _record)
AttentionMaskInterface.register(RECORDED, eager_mask)


class Side(NamedTuple):
    """Queries, keys or values: x[row, head, t] = Σ_c a[row, t, c]·basis[c, head, t] + rest[row, head, t]."""

    matrix: str
    a: Float[Tensor, "rows seq C"]
    basis: Float[Tensor, "C heads seq d"]
    rest: Float[Tensor, "rows heads seq d"]  # from the bias and Δ

    def parts(self, row: int, head: int) -> Float[Tensor, "C+1 seq d"]:
        """The last is the rest."""
        return torch.cat([self.a[row].T[..., None] * self.basis[:, head], self.rest[row, head][None]])

    def part(self, unit: int, head: int) -> Float[Tensor, "rows seq d"]:
        return self.rest[:, head] if unit == len(self.basis) else self.a[..., unit, None] * self.basis[unit, head]


class Heads:
    """One layer's attention on some rows of tokens. `value` and `output` are None unless both are decomposed."""

    @torch.no_grad()
    def __init__(self, model: VPDDecomposition, layer: int, input_ids: Int[Tensor, "rows seq"]) -> None:
        if layer not in range(model.subject.num_layers):
            raise ValueError(f"The subject has layers 0 to {model.subject.num_layers - 1}, not {layer!r}.")
        if not model.subject.net.is_backend_compatible():
            raise ValueError("The subject does not run its attention through transformers' interface.")
        self.model, self.layer, self.ids = model, layer, input_ids
        self._subject = model.masked.twin()
        self._subject.net.config._attn_implementation = RECORDED
        self.call, self.inputs, self._outputs = self._watch()
        matrices = {role: self._matrix_behind(getattr(self.call, role)) for role in ROLES}
        if not (matrices["query"] and matrices["key"]):
            raise ValueError(f"The query and key matrices of layer {layer} are not both decomposed.")
        sides = self._sides({role: name for role, name in matrices.items() if name})
        self.query, self.key = sides["query"], sides["key"]
        readers = (name for name, x in self.inputs.items() if torch.equal(x, self.call.output))
        self.output = next(readers, None) if "value" in sides else None
        self.value = sides["value"] if self.output else None

    def terms(self, head: int, query_position: int, key_position: int, row: int = 0) -> Float[Tensor, "Cq+1 Ck+1"]:
        """a_q·(u_qᵀ R_τ u_k)·a_k for each pair. With the rests, they sum to the attention score, before any cap."""
        queries, keys = self.query.parts(row, head)[:, query_position], self.key.parts(row, head)[:, key_position]
        return self.call.scale * queries @ keys.T

    def _run(self, ids: Tensor, overrides: Mapping[str, Callable[[Tensor], Tensor]]) -> Call:
        calls: list[Call] = []
        with variable_set(_CALLS, calls), variable_set(OVERRIDES, overrides):
            self._subject.residual(self.layer + 1, ids)
        inside = set(self._subject.blocks[self.layer].modules())
        if len(calls := [call for call in calls if call.module in inside]) != 1:
            raise ValueError(f"Layer {self.layer} attends {len(calls)} times, not once.")
        return calls[0]

    @torch.enable_grad()
    def _watch(self) -> tuple[Call, dict[str, Tensor], dict[str, Tensor]]:
        """The kernel's call, and the inputs and outputs of the block's decomposed matrices."""
        inside = set(self.model.masked.blocks[self.layer].modules())
        parts = [part for part in self.model.components.values() if part in inside]
        with watching(parts) as (inputs, outputs):
            return self._run(self.ids, OVERRIDES.get()), inputs, outputs

    def _matrix_behind(self, states: Tensor) -> str | None:
        if not states.requires_grad:
            return None
        outputs, ones = list(self._outputs.values()), torch.ones_like(states)
        slopes = torch.autograd.grad(states, outputs, ones, retain_graph=True, materialize_grads=True)
        return next((name for name, slope in zip(self._outputs, slopes, strict=True) if slope.any()), None)

    def _replaced(self, outputs: Mapping[str, Float[Tensor, "rows seq d_out"]]) -> Call:
        def constant(y: Tensor, x: Tensor) -> Tensor:
            return y.to(x).reshape(*x.shape[:-1], -1).contiguous()

        ids = self.ids.new_zeros(next(iter(outputs.values())).shape[:2])
        return self._run(ids, {name: functools.partial(constant, y) for name, y in outputs.items()})

    def _sides(self, matrices: Mapping[str, str]) -> dict[str, Side]:
        parts = {name: self.model.components[name] for name in matrices.values()}
        a = {name: self.inputs[name].to(part.V).reshape(*self.ids.shape, -1) @ part.V for name, part in parts.items()}
        written = {name: a[name] @ part.U for name, part in parts.items()}
        rests = self._replaced({name: self._outputs[name].reshape_as(y) - y for name, y in written.items()})
        most, bases = max(len(part.U) for part in parts.values()), []
        for rows in torch.arange(most).split(ROWS_PER_PASS):
            writes = {name: part.U[rows % len(part.U), None] for name, part in parts.items()}
            bases.append(self._replaced({name: u.expand(-1, self.ids.shape[1], -1) for name, u in writes.items()}))

        sides = {}
        for role, name in matrices.items():
            basis = torch.cat([getattr(call, role) for call in bases])[: len(parts[name].U)].float()
            sides[role] = side = Side(name, a[name], basis, getattr(rests, role).float())
            rebuilt, true = torch.einsum("rtc,chtd->rhtd", side.a, basis) + side.rest, getattr(self.call, role)
            if (rebuilt - true).norm() > 0.02 * true.norm():
                raise ValueError(f"The subject normalises each {role}, so it is no sum over subcomponents.")
        return sides
