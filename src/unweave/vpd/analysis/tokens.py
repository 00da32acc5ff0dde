"""One token of a prompt: the subcomponents that it needs, and what is predicted after it."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.vpd.analysis.behaviours import logit_difference
from unweave.vpd.layers.gates import importance
from unweave.vpd.modeling import VPDDecomposition


class Needed(NamedTuple):
    matrix: str
    unit: int
    importance: float
    effect: float  # to first order, the fall in the likeliest next token's log-odds without it at this token


@torch.enable_grad()
def needed_at_end(model: VPDDecomposition, ids: Int[Tensor, "1 seq"]) -> list[Needed]:
    """The subcomponents with g > 0 at the last token: by importance, and then by the size of their effect."""
    with torch.no_grad():
        g = importance(model.gate_values(model.clean_pass(ids)[1]))[0]
    whole = torch.ones_like(g, requires_grad=True)
    logits = model(ids, model.split(whole), dict.fromkeys(model.sizes, torch.ones(()))).logits[:, -1]
    (slopes,) = torch.autograd.grad(logit_difference(logits, [int(logits.argmax())], [None]), whole)
    rows = zip(model.unit_names(), g[-1].tolist(), slopes[-1].tolist(), strict=True)
    needed = [Needed(*name, value, effect) for name, value, effect in rows if value > 0]
    return sorted(needed, key=lambda part: (-round(part.importance, 2), -abs(part.effect)))


def likeliest_next(
    model: VPDDecomposition, logits: Float[Tensor, "1 seq vocab"], count: int = 5
) -> list[tuple[str, float]]:
    top = logits[0, -1].softmax(-1).topk(count)
    return list(zip(map(model.chat.token_text, top.indices.tolist()), top.values.tolist(), strict=True))
