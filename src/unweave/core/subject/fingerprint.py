"""A cheap fingerprint of a model's weights: a few entries from every tensor.

A hash would change with the dtype. Samples can be compared within the rounding of bfloat16. They are
matched without their names, which transformers changes between versions.
"""

import base64

import numpy as np
import torch
from torch import nn

SAMPLES = 8


def fingerprint(model: nn.Module) -> str:
    rows = []
    for weight in model.parameters():
        if weight.is_floating_point() and not weight.is_meta:
            # A large prime stride spreads the samples over rows and columns.
            places = torch.arange(1, SAMPLES + 1, device=weight.device) * 2_654_435_761 % weight.numel()
            rows.append(weight.detach().take(places).float().cpu().numpy())
        else:  # quantised or offloaded: it may stand for any one tensor
            rows.append(np.full(SAMPLES, np.nan))
    return base64.b64encode(np.stack(rows).astype("<f2").tobytes()).decode()


def same_weights(first: str, second: str) -> bool:
    a, b = (np.frombuffer(base64.b64decode(text), "<f2").reshape(-1, SAMPLES) for text in (first, second))
    match = np.isclose(a[:, None].astype(float), b[None].astype(float), rtol=2**-7, atol=1e-6).all(-1)
    unread_a, unread_b = np.isnan(a[:, 0]), np.isnan(b[:, 0])
    lone_a, lone_b = ~match.any(1) & ~unread_a, ~match.any(0) & ~unread_b
    return bool(lone_a.sum() <= unread_b.sum() and lone_b.sum() <= unread_a.sum())
