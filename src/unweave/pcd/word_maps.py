"""Linear maps from activations to words. They start the context concepts, and are the probe in evaluation."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from unweave.core.data.windows import chunks
from unweave.core.reading.messages import Messages
from unweave.core.subject.generation import pad
from unweave.pcd.asking.decoding import read_activations, reading_batches
from unweave.pcd.data import Example
from unweave.pcd.network import PCDNetwork

GROUP = 4  # rows that differ only in the word
CPU_BATCH, GPU_BATCH = 32, 256
RIDGE, QUIET = 3e-4, 1e-2


class Affine(NamedTuple):
    weight: Float[Tensor, "outputs inputs"]
    bias: Float[Tensor, " outputs"]

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def after(self, first: "Affine") -> "Affine":
        return Affine(self.weight @ first.weight, self(first.bias))

    def scaled(self, factor: Tensor) -> "Affine":
        return Affine(factor * self.weight, factor * self.bias)


def plant_words(
    rng: random.Random, pool: Sequence[str], place: Callable[[random.Random], Callable[[str], Messages]], rows: int
) -> tuple[list[str], list[Messages]]:
    """Words, and a conversation that holds each. None comes twice until all have come once: a repeat tells little."""
    shuffled = (word for _ in itertools.count() for word in rng.sample(pool, len(pool)))
    words = list(itertools.islice(shuffled, rows + -rows % GROUP))
    return words, [talk for group in chunks(words, GROUP) for talk in map(place(rng), group)]


def read_features(
    model: PCDNetwork, examples: Sequence[Example], pool: Callable[[Float[Tensor, "read width"]], Tensor]
) -> Float[Tensor, "rows places width"]:
    """`pool` of each span's normalised activations."""
    pooled: dict[int, Tensor] = {}
    size = CPU_BATCH if model.subject.device.type == "cpu" else GPU_BATCH
    for batch in tqdm(list(reading_batches(examples, size)), "Reading contexts", unit="batch", leave=False):
        a = model.encoder.normalize(read_activations(model, [examples[i] for i in batch]))
        pooled |= {i: pool(row[: len(examples[i].span)]) for i, row in zip(batch, a, strict=True)}
    return torch.stack([pooled[i] for i in range(len(examples))])


def word_vectors(model: PCDNetwork, words: Sequence[str]) -> Float[Tensor, "words width"]:
    """What the decoder has at its write layer when it reads each word, averaged over the word's tokens."""
    parts = []
    for batch in chunks(model.chat.encode([f" {word}" for word in words]), 256):
        ids, mask = pad([[model.start_id, *word] for word in batch])
        stream = model.subject.residual(model.config.write_layer, ids)[:, 1:].to(model.encoder.mean)
        weights = mask[:, 1:, None].to(stream)
        parts.append((stream * weights).sum(1) / weights.sum(1))
    return torch.cat(parts)


def fit_whitening(x: Float[Tensor, "rows width"]) -> Affine:
    """Σ^−½ (x − mean). Without it, a few broad directions drown those that tell like words apart."""
    variances, axes = torch.linalg.eigh(torch.cov(x.T))
    weight = (axes * variances.clamp(min=1e-3 * variances.mean()).rsqrt()) @ axes.T
    return Affine(weight, -weight @ x.mean(0))


def regularised(covariance: Tensor, share: float) -> Tensor:
    return covariance + (share * covariance.diagonal().mean() + 1e-12) * torch.eye(len(covariance)).to(covariance)


def fit_ridge(
    a: Float[Tensor, "rows width"], targets: Float[Tensor, "rows outputs"], quiet: Tensor | None = None
) -> Affine:
    """W = (Σ_aa + λI)⁻¹ Σ_ay. Σ_ay is taken within each group of rows, which cancels the wording.

    The map is also pulled towards zero on the activations in `quiet`.
    """
    grouped = a.unflatten(0, (-1, GROUP))
    within = (grouped - grouped.mean(1, keepdim=True)).flatten(0, 1)
    covariance = regularised(torch.cov(a.T), RIDGE)
    if quiet is not None:
        moment = (quiet - a.mean(0)).T @ (quiet - a.mean(0))
        covariance = covariance + QUIET * covariance.trace() / moment.trace() * moment
    weight = torch.linalg.solve(covariance, within.T @ targets / len(a)).T
    return Affine(weight, -weight @ a.mean(0))


def best_ridge(features: Float[Tensor, "rows places width"], targets: Tensor) -> tuple[int, Affine]:
    """The place whose map explains most of the targets, and that map."""
    maps = [fit_ridge(a, targets) for a in features.unbind(1)]
    best = max(range(len(maps)), key=lambda place: float((maps[place](features[:, place]) * targets).sum()))
    return best, maps[best]
