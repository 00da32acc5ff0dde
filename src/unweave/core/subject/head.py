"""Cross-entropy and KL divergence from final states, without storing logits.

For a frozen linear head E, let lse(h) = logsumexp(Eh) and μ(h) = softmax(Eh)ᵀE, which is its gradient.
Both losses can be written with these two alone, and both come from one loop over the vocabulary.
"""

import copy
import itertools
import math
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from unweave.core.fast.compiling import fusible
from unweave.core.fast.precision import compute_dtype, has_fast_bf16
from unweave.core.fast.products import linear

# How many logits exist at a time: few enough for a CPU's cache, enough to keep a GPU busy.
CPU_CHUNK, GPU_CHUNK = 2**21, 2**27
LOG2_E = math.log2(math.e)
FLASH_WIDTH = 256  # the widest head that CUDA's attention kernel takes
# A sampled head draws from the mean prediction at every 16th token, mixed with this share of the uniform distribution.
PROPOSAL_STRIDE, UNIFORM_SHARE = 16, 0.25


class Target(NamedTuple):
    """The subject's side of a KL divergence, computed once for all the passes over a batch."""

    state: Float[Tensor, "*tokens width"]
    lse: Float[Tensor, " *tokens"] | None = None
    mean: Float[Tensor, "*tokens width"] | None = None


@fusible
def _odds(logits: Float[Tensor, "tokens chunk"], peak: Float[Tensor, "tokens 1"]) -> tuple[Tensor, Tensor, Tensor]:
    """exp(logits − the highest so far) in place, its sum, and that highest."""
    peak = torch.maximum(peak, logits.amax(-1, keepdim=True))
    logits = logits.sub_(peak.to(logits.dtype))
    # On AMD's processors, float32's `exp` is several times slower than its `exp2`.
    odds = logits.mul_(LOG2_E).exp2_() if logits.dtype == torch.float32 and logits.is_cpu else logits.exp_()
    return odds, odds.sum(-1, keepdim=True), peak


def _chunk_edges(vocabulary: int, rows: int, aligned: bool) -> list[int]:
    """A GPU's fast products need sides that are multiples of 8, so there the odd few tokens go alone."""
    multiple = 8 if aligned else 1
    return sorted({*range(0, vocabulary, rows - rows % multiple), vocabulary - vocabulary % multiple, vocabulary})


def _suits_flash(weight: Tensor) -> bool:
    is_narrow = weight.shape[1] <= FLASH_WIDTH and not weight.shape[1] % 8
    return weight.is_cuda and weight.dtype == torch.bfloat16 and is_narrow and has_fast_bf16(weight.device)


def _lse_and_mean(h: Tensor, weight: Tensor, bias: Tensor | None, needs_mean: bool = True) -> tuple[Tensor, Tensor]:
    flat = h.flatten(0, -2).to(weight.dtype)
    if bias is None and len(flat) and _suits_flash(weight):  # μ is attention with E as keys and values
        queries, keys = flat.contiguous()[None, None], weight[None, None]
        mean, lse, *_ = torch.ops.aten._scaled_dot_product_flash_attention(queries, keys, keys, scale=1.0)
        return lse.reshape(h.shape[:-1]), mean.float().reshape(h.shape)
    rows = max(256, (CPU_CHUNK if h.device.type == "cpu" else GPU_CHUNK) // max(1, len(flat)))
    peak = flat.new_full((len(flat), 1), -torch.inf, dtype=torch.float32)
    total, mean = torch.zeros_like(peak), torch.zeros_like(flat, dtype=torch.float32)
    with torch.autocast(h.device.type, enabled=False):
        for start, stop in itertools.pairwise(_chunk_edges(len(weight), rows, weight.is_cuda)):
            chunk = weight[start:stop]
            logits = linear(flat, chunk, None if bias is None else bias[start:stop])
            odds, part, higher = _odds(logits, peak)
            shrink, peak = (peak - higher).exp(), higher
            total = total.mul_(shrink).add_(part)
            if needs_mean:
                mean = mean.mul_(shrink).add_(linear(odds, chunk.T))
    return (peak + total.log()).view(h.shape[:-1]), (mean / total).view(h.shape)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        lse, mean = _lse_and_mean(h, weight, bias, needs_mean=ctx.needs_input_grad[0])
        ctx.save_for_backward(mean)
        return lse

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad[..., None] * ctx.saved_tensors[0], None, None


class Head:
    """The subject's output layer: logits = scale·(Eh + b), then cap·tanh(logits / cap) if it has a cap."""

    loss_name = "kl"

    def __init__(self, layer: nn.Linear, scale: float = 1.0, cap: float | None = None) -> None:
        self.layer, self.scale, self.cap = layer, scale, cap
        self._centred: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor | None]] = {}

    def logits(self, h: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens vocab"]:
        weight = self.layer.weight
        return self.finish(linear(h.to(weight), weight, self.layer.bias).float())

    def scores(self, h: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens vocab"]:
        """The logits up to a constant for each token: enough for choosing one, and safe in bfloat16."""
        if self.cap is not None:
            return self.logits(h)
        weight, bias = self._matrix()
        return linear(h.to(weight), weight, bias)

    def finish(self, logits: Tensor) -> Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return logits if self.cap is None else self.cap * torch.tanh(logits / self.cap)

    def cross_entropy(
        self, h: Float[Tensor, "*tokens width"], labels: Int[Tensor, " *tokens"]
    ) -> Float[Tensor, " *tokens"]:
        """−log p(y | h) = lse(h) − E_y·h."""
        if self.cap is not None:
            log_p = self.logits(h).log_softmax(-1)
            return -log_p.gather(-1, labels.to(log_p.device)[..., None]).squeeze(-1)
        weight, bias = self._matrix()
        h, labels = h.to(weight.device).float(), labels.to(weight.device)
        chosen = (h * weight[labels]).sum(-1)
        return _LogSumExp.apply(h, weight, bias) - (chosen if bias is None else chosen + bias[labels])

    @torch.no_grad()
    def target(self, h: Float[Tensor, "*tokens width"]) -> Target:
        if self.cap is not None:
            return Target(h)
        weight, bias = self._matrix()
        h = h.to(weight.device).float()
        return Target(h, *_lse_and_mean(h, weight, bias))

    def divergence(self, target: Target, h: Float[Tensor, "*tokens width"]) -> Float[Tensor, " *tokens"]:
        """KL(p(· | h₀) ‖ p(· | h)) = lse(h) − lse(h₀) + (h₀ − h)·μ(h₀)."""
        if target.lse is None or target.mean is None:
            p, q = (self.logits(state).log_softmax(-1) for state in (target.state, h))
            return F.kl_div(q, p, reduction="none", log_target=True).sum(-1)
        h = h.to(target.state)
        return _LogSumExp.apply(h, *self._matrix()) - target.lse + ((target.state - h) * target.mean).sum(-1)

    @torch.no_grad()
    def sampled(self, h: Float[Tensor, "*tokens width"], input_ids: Tensor, size: int) -> Self:
        """A head over `size` tokens, whose `divergence` estimates this one's on the batch of final states `h`.

        It keeps the batch's own tokens, and those with the largest q / u: q is a token's proposal probability and u
        is uniform. Dividing by the chance of being kept makes each sum over the vocabulary unbiased.
        """
        if self.cap is not None or not 0 < 2 * size <= self.layer.out_features:
            return self
        weight, bias = self._matrix()
        q = self.scores(h.flatten(0, -2)[::PROPOSAL_STRIDE]).softmax(-1, dtype=torch.float32).mean(0)
        q = (1 - UNIFORM_SHARE) * q + UNIFORM_SHARE / len(q)
        q.index_fill_(0, input_ids.flatten()[: size // 2].to(q.device), torch.inf)
        priorities, tokens = (q / torch.rand_like(q)).topk(size + 1)
        kept, cutoff = tokens[:-1], priorities[-1]
        correction = -(q[kept] / cutoff).clamp(max=1).log().to(weight.dtype)
        head = copy.copy(self)
        head._centred = {
            (weight.device, weight.dtype): (weight[kept], correction + (0 if bias is None else bias[kept]))
        }
        return head

    def fisher_loss(self, h: Float[Tensor, "*tokens width"]) -> Float[Tensor, ""]:
        """The loss of labels drawn from the subject. The covariance of its gradients is the KL's Hessian."""
        with torch.no_grad():
            labels = torch.cat([self._draw(part) for part in h.flatten(0, -2).split(self._rows_at_a_time(h))])
        return self.cross_entropy(h, labels.view(h.shape[:-1])).sum()

    @torch.no_grad()
    def likeliest(self, h: Float[Tensor, "*tokens width"]) -> Int[Tensor, " *tokens"]:
        parts = h.flatten(0, -2).split(self._rows_at_a_time(h))
        return torch.cat([self.scores(part).argmax(-1) for part in parts]).view(h.shape[:-1])

    def _rows_at_a_time(self, h: Tensor) -> int:
        return max(64, (CPU_CHUNK if h.device.type == "cpu" else GPU_CHUNK) // self.layer.out_features)

    def _draw(self, h: Float[Tensor, "tokens width"]) -> Int[Tensor, " tokens"]:
        """By inverting the cumulative distribution: `multinomial` would draw a number for every entry."""
        cumulative = self.scores(h).softmax(-1, dtype=torch.float32).cumsum_(-1)
        totals = cumulative[:, -1:]
        return torch.searchsorted(cumulative, totals * torch.rand_like(totals))[:, 0]

    def _matrix(self) -> tuple[Tensor, Tensor | None]:
        """E less its mean row. That leaves the softmax as it is, and keeps logits small enough for bf16."""
        weight, bias = self.layer.weight, self.layer.bias
        key = weight.device, compute_dtype(weight)
        if key not in self._centred:
            with torch.inference_mode(False), torch.no_grad():
                centred = (weight - weight.mean(0)).mul_(self.scale).to(key[1])
                self._centred[key] = centred, None if bias is None else (bias * self.scale).to(key[1])
        return self._centred[key]
