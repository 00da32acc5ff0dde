"""The top-k encoder: a' = W_emb TopK(W_enc a + b_enc)."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from unweave.core.subject.outliers import is_usual
from unweave.pcd.configuration import PCDConfig


class Encoded(NamedTuple):
    indices: Int[Tensor, "*tokens k"]
    values: Float[Tensor, "*tokens k"]
    alignments: Float[Tensor, "*tokens concepts"]  # W_enc a, without the bias


class ConceptEncoder(nn.Module):
    mean: Tensor
    deviation: Tensor
    output_mean: Tensor
    output_deviation: Tensor
    output_scale: Tensor
    calibrated: Tensor
    idle_tokens: Tensor
    context_started: Tensor

    def __init__(self, config: PCDConfig, width: int) -> None:
        super().__init__()
        self.k, self.normalizes = config.k, config.normalize
        concepts = config.num_concepts if config.bottleneck and config.num_concepts else 0
        rows = F.normalize(torch.randn(concepts, width), dim=1)
        self.weight = nn.Parameter(rows, requires_grad=config.bottleneck)
        self.bias = nn.Parameter(torch.zeros(concepts), requires_grad=config.bottleneck)
        self.embedding = nn.Parameter(rows.clone(), requires_grad=config.bottleneck)  # W_embᵀ
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("output_scale", torch.ones(()))
        self.register_buffer("output_mean", torch.zeros(width))
        self.register_buffer("output_deviation", torch.ones(width))
        self.register_buffer("calibrated", torch.tensor(False))
        # How many training tokens have passed since each concept was last active.
        self.register_buffer("idle_tokens", torch.zeros(concepts, dtype=torch.long))
        # The last concepts are like any other until `start_context` has fitted them.
        self.context_size = config.context_concepts or 0
        self.context = slice(concepts - self.context_size, concepts)
        self.register_buffer("context_started", torch.tensor(False), persistent=self.context_size > 0)

    def normalize(self, activations: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens width"]:
        a = activations.to(self.mean)
        if not self.normalizes:
            return a
        return F.rms_norm((a - self.mean) / self.deviation, a.shape[-1:], eps=1e-12)

    def forward(self, a: Float[Tensor, "*tokens width"], k: int | None = None) -> Encoded:
        """TopK(W_enc a + b_enc), of normalised activations."""
        alignments = self._align(a)
        with torch.no_grad():
            indices = (alignments + self.bias).topk(k or self.k).indices
        bias = self.bias.expand_as(alignments).gather(-1, indices)
        return Encoded(indices, alignments.gather(-1, indices) + bias, alignments)

    def _align(self, a: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens concepts"]:
        """W_enc a. A context concept is a small difference of large terms, which bfloat16 would lose."""
        if not self.context_size:
            return F.linear(a, self.weight)
        words = F.linear(a, self.weight[: self.context.start])
        with torch.autocast(a.device.type, enabled=False):
            context = F.linear(a.to(self.weight), self.weight[self.context])
        return torch.cat([words.to(context), context], dim=-1)

    def is_context(self) -> Bool[Tensor, " concepts"]:
        ids = torch.arange(len(self.weight), device=self.weight.device)
        return (ids >= self.context.start) & self.context_started

    def embed(self, indices: Int[Tensor, "*tokens k"], values: Tensor) -> Float[Tensor, "*tokens width"]:
        """W_emb times the sparse concept vector."""
        summed = F.embedding_bag(
            indices.flatten(0, -2), self.embedding, per_sample_weights=values.flatten(0, -2), mode="sum"
        )
        return self.bypass(self.output_scale * summed.unflatten(0, indices.shape[:-1]))

    def bypass(self, a: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens width"]:
        """From normalised units to those of the write layer. Without the bottleneck, this is all there is."""
        return torch.addcmul(self.output_mean, self.output_deviation, a)

    def blank(self, *tokens: int) -> Float[Tensor, "*tokens width"]:
        """What the decoder gets when no concept is active."""
        return self.output_mean.expand(*tokens, -1)

    @torch.no_grad()
    def calibrate(self, reads: Float[Tensor, "tokens width"], writes: Float[Tensor, "tokens width"]) -> None:
        """Fix the statistics of the stream at both layers, and scale the output to start at unit RMS."""
        self.calibrated.fill_(True)
        if not self.normalizes:
            return
        for stream, mean, deviation in (
            (reads, self.mean, self.deviation),
            (writes, self.output_mean, self.output_deviation),
        ):
            variance, centre = torch.var_mean(stream[is_usual(stream)].float(), dim=0, correction=0)
            mean.copy_(centre)
            deviation.copy_(variance.clamp(min=1e-6 * float(variance.mean()) + 1e-20).sqrt())
        if len(self.weight):
            top = self(self.normalize(reads[is_usual(reads)][:1024]))
            output = (self.embed(top.indices, top.values) - self.output_mean) / self.output_deviation
            self.output_scale /= output.square().mean().sqrt().clamp(min=1e-6)


def revival_loss(
    alignments: Float[Tensor, "*tokens concepts"], dead: Bool[Tensor, " concepts"], k_aux: int
) -> Float[Tensor, " *tokens"]:
    """L_aux / ε = −(1 / k_aux) Σ_i W_enc,i·a, over the k_aux dead concepts with the largest W_enc,i·a."""
    with torch.no_grad():
        chosen = alignments.masked_fill(~dead, -torch.inf).topk(min(k_aux, len(dead)), sorted=False).indices
    return -(alignments.gather(-1, chosen).float() * dead[chosen]).sum(-1) / k_aux
