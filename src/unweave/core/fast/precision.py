"""Which precision is fast on a device, and safe for a subject."""

from typing import Protocol

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

# In a narrower subject, casting to bfloat16 costs more than it saves.
BF16_WIDTH = 128
# Rounding the sum of a larger bias would lose the rest of it. pythia-14m has such queries and keys.
LARGE_BIAS = 8.0
AMPERE = 8  # older cards, such as the T4, report bfloat16 and emulate it


class Network(Protocol):
    """What the fast path needs of a subject."""

    net: nn.Module
    width: int

    @property
    def blocks(self) -> list[nn.Module]: ...

    @property
    def device(self) -> torch.device: ...


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= AMPERE
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bf16(subject: Network, wanted: bool | None = None) -> bool:
    """What the user asked for, or else whether bfloat16 is faster here."""
    return has_fast_bf16(subject.device) and subject.width >= BF16_WIDTH if wanted is None else wanted


def has_large_bias(layer: nn.Module) -> bool:
    bias = getattr(layer, "bias", None) if type(layer) in (nn.Linear, Conv1D) else None
    return bias is not None and bias.dtype == torch.float32 and not bias.is_meta and bool(bias.abs().max() > LARGE_BIAS)


def compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The dtype in which a matrix product with this tensor runs."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype
