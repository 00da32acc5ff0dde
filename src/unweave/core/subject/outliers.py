"""Attention sinks, whose activations would swamp any statistic."""

from jaxtyping import Bool, Float
from torch import Tensor

OUTLIER_RATIO = 5.0  # times the median norm


def is_usual(stream: Float[Tensor, "tokens width"]) -> Bool[Tensor, " tokens"]:
    norms = stream.float().norm(dim=-1)
    return norms <= OUTLIER_RATIO * norms.median()
