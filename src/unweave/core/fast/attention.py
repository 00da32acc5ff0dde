"""Attention under bfloat16: as two products on a CPU, where PyTorch's fused kernel is several times slower, and
in float32 for a subject whose scores are too large to round.
"""

from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME, EXACT_NAME = "unweave", "unweave_float32"
LONGEST = 1024  # beyond this, storing the scores costs too much memory


def _suits(value: Tensor) -> bool:
    return value.device.type == "cpu" and value.dtype == torch.bfloat16 and value.shape[-2] <= LONGEST


def attention(
    q: Float[Tensor, "batch heads queries head"],
    k: Float[Tensor, "batch groups keys head"],
    v: Float[Tensor, "batch groups keys head"],
    visible: Bool[Tensor, "#batch 1 queries keys"] | None,
    causal: bool,
    scale: float | None = None,
) -> Float[Tensor, "batch heads queries head"]:
    """As `scaled_dot_product_attention`. Heads that share keys are multiplied together."""
    if not _suits(v):
        return F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal, scale=scale)
    rows, heads, queries, width = q.shape
    grouped = (q * (scale or width**-0.5)).to(v.dtype).reshape(rows, k.shape[1], -1, width)
    scores = grouped @ k.to(v.dtype).mT
    visible = torch.ones(queries, k.shape[2], dtype=torch.bool).tril() if causal else visible
    if visible is not None:
        bias = torch.where(visible, 0.0, torch.finfo(v.dtype).min / 2).to(v.dtype)
        scores = (scores.view(rows, heads, queries, -1) + bias).view(scores.shape)
    return (scores.softmax(-1).to(v.dtype) @ v).view(rows, heads, queries, -1)


def _forward(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any) -> Any:
    unusual = any(options.get(name) is not None for name in ("softcap", "position_bias", "s_aux"))
    if not _suits(v) or unusual or (mask is not None and mask.dtype != torch.bool):
        return sdpa_attention_forward(module, q, k, v, mask, **options)
    causal = mask is None and q.shape[2] > 1
    return attention(q, k, v, mask, causal, options.get("scaling")).transpose(1, 2).contiguous(), None


def _exact(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any) -> Any:
    with torch.autocast(q.device.type, enabled=False):
        return sdpa_attention_forward(module, q.float(), k.float(), v.float(), mask, **options)


def _mask(**options: Any) -> Tensor | None:
    """None for plain causal attention. While a CUDA graph is captured, transformers 5.17 would spell that mask out."""
    is_plain = options.get("allow_is_causal_skip", True) and options.get("attention_mask") is None
    is_whole = options["q_length"] == options["kv_length"] and options.get("local_size") is None
    return None if is_plain and is_whole else sdpa_mask(**options)


def implementation_for(model: PreTrainedModel, exact: bool = False) -> str:
    """One of these where it can stand in for the model's own. Otherwise, the model's own."""
    own = model.config._attn_implementation
    if own != "sdpa" or not model.is_backend_compatible():
        return own
    return EXACT_NAME if exact else NAME


for _name, _function in ((NAME, _forward), (EXACT_NAME, _exact)):
    AttentionInterface.register(_name, _function)
    AttentionMaskInterface.register(_name, _mask)
