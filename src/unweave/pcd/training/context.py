"""Starting the context concepts: those that say what came before the user's turn.

The template tokens that open a turn are the same in every conversation, so whatever varies in their activations
is context. It is a tiny share of the activations, which training alone takes very long to find.

1. Hide a word in the context, and fit a ridge map from an opening token's activation to the word's vector.
2. Fit a top-k dictionary to the map's output.
3. Fit a gate, a linear function that is 0 at that token and about −1 at all others.

Dictionary ∘ map + gate is linear, so it becomes rows of W_enc. The dictionary's outputs become rows of W_emb.
"""

import math
import random
import warnings

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from unweave.core.data.windows import chunks
from unweave.core.fast.path import measuring
from unweave.core.subject.generation import pad
from unweave.pcd.data import opening_example, read_example
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.tasks import Tasks
from unweave.pcd.word_maps import (
    Affine,
    best_ridge,
    fit_ridge,
    fit_whitening,
    plant_words,
    read_features,
    regularised,
    word_vectors,
)

PASSES, BATCH, LEARNING_RATE = 12, 256, 2e-3
CONTRAST_WEIGHT, CONTRAST_SHARPNESS = 0.1, 15.0
GATE_CONVERSATIONS, GATE_STEADINESS, GATE_MARGIN = 256, 3000.0, 1.2
# The gate's noise moves all context concepts at once. This offset keeps them active, and the dictionary ignores it.
OFFSET = 0.5
LEAD = 4.0  # at their token, context concepts are so many times as strong as any other


@torch.no_grad()
def start_context(model: PCD, tasks: Tasks, windows: Int[Tensor, "batch seq"], rows: int, bf16: bool | None) -> None:
    """Overwrite the encoder's context concepts, from `rows` hidden words. `windows` are ordinary text."""
    rng, encoder = random.Random(0), model.encoder
    words, talks = plant_words(rng, tasks.context_words, tasks.hiding_place, rows)
    examples = [opening_example(model.chat, talk) for talk in talks]
    if not (places := min(len(example.span) for example in examples)):
        warnings.warn("No template token opens the user's turn, so there are no context concepts.", stacklevel=2)
        return
    with measuring([model.subject], bf16):
        openings = read_features(model, examples, lambda a: a[-places:])
        vectors = word_vectors(model, words)
    targets = F.normalize(fit_whitening(vectors)(vectors), dim=1)

    best, _ = best_ridge(openings, targets)
    a, token = openings[:, best], examples[0].input_ids[examples[0].span[best - places]]
    with measuring([model.subject], bf16):
        others = _other_tokens(model, rng, tasks, windows, token)

    ridge = fit_ridge(a, targets, quiet=others)
    ridge = ridge.scaled(1 / ridge(a).norm(dim=1).mean())
    dictionary, outputs = fit_dictionary(ridge(a), targets, encoder.context_size, encoder.k)
    concepts = _gated(dictionary.after(ridge), fit_gate(a, others), others)

    sample = a[:2048]
    top = concepts(sample).topk(min(encoder.k, encoder.context_size))
    rivals = Affine(encoder.weight, encoder.bias)(sample)[:, : encoder.context.start].amax(1)
    gain = LEAD * rivals.quantile(0.9).clamp(min=1) / top.values[:, -1].median().clamp(min=1e-3)

    # The decoder gets the context at the length of a word's own vector.
    decoded = F.embedding_bag(top.indices, outputs, per_sample_weights=gain * top.values, mode="sum")
    length = (vectors - vectors.mean(0)).norm(dim=1).mean() / decoded.norm(dim=1).mean()
    encoder.weight[encoder.context] = gain * concepts.weight
    encoder.bias[encoder.context] = gain * concepts.bias
    encoder.embedding[encoder.context] = length * outputs / (encoder.output_deviation * encoder.output_scale)
    encoder.context_started.fill_(True)


@torch.enable_grad()
def fit_dictionary(
    x: Float[Tensor, "rows width"], targets: Float[Tensor, "rows width"], size: int, k: int
) -> tuple[Affine, Float[Tensor, "size width"]]:
    """A top-k autoencoder of x's direction, whose output also tells each row's target from the other rows'."""
    rows = F.normalize(x[torch.randint(len(x), (size,))], dim=1).requires_grad_()
    outputs = (0.3 * rows.detach()).requires_grad_()
    steps = math.ceil(PASSES * len(x) / BATCH)
    optimizer = torch.optim.Adam([rows, outputs], LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    for _ in tqdm(range(steps), "Fitting context concepts", leave=False):
        batch, extra = torch.randint(len(x), (2, BATCH), device=x.device)
        mixed = (x[batch] + 0.5 * x[extra]) / math.sqrt(1.25)  # real contexts hold more than one word
        top = F.linear(mixed, F.normalize(rows, dim=1)).topk(min(k, size))
        strengths = top.values + 2 * OFFSET * torch.rand(BATCH, 1, device=x.device)
        decoded = F.normalize(F.embedding_bag(top.indices, outputs, per_sample_weights=strengths, mode="sum"), dim=1)
        error = (decoded - F.normalize(mixed, dim=1)).square().sum(1).mean()
        contrast = F.cross_entropy(
            CONTRAST_SHARPNESS * decoded @ targets[batch].T, torch.arange(BATCH, device=x.device)
        )
        (error + CONTRAST_WEIGHT * contrast).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return Affine(F.normalize(rows.detach(), dim=1), x.new_full((size,), OFFSET)), outputs.detach()


def _other_tokens(model: PCD, rng: random.Random, tasks: Tasks, windows: Tensor, token: int) -> Tensor:
    """Normalised activations at which context concepts must stay silent: the rest of a chat, and plain text."""
    layer = model.config.read_layer
    parts = [model.subject.residual(layer, windows)[:, max(1, len(model.header)) :].flatten(0, 1)]
    for batch in chunks(range(GATE_CONVERSATIONS), 32):
        ids, mask = pad([read_example(model.chat, tasks.earlier_turn(rng).messages).input_ids for _ in batch])
        stream = model.subject.residual(layer, ids)[:, 1:]
        parts.append(stream[(mask & (ids != token))[:, 1:].to(stream.device)])
    return model.encoder.normalize(torch.cat(parts))


def fit_gate(own: Float[Tensor, "rows width"], others: Float[Tensor, "tokens width"]) -> Affine:
    """Fisher's discriminant, with means of 0 and −1. Its noise at `own` adds to strengths, so that weighs more."""
    gap = own.mean(0) - others.mean(0)
    spread = GATE_STEADINESS * torch.cov(own.T) + torch.cov(others.T)
    direction = torch.linalg.solve(regularised(spread, 1e-5), gap)
    direction = direction / (direction @ gap)
    return Affine(direction[None], -direction[None] @ own.mean(0))


def _gated(concepts: Affine, gate: Affine, others: Tensor) -> Affine:
    """Add enough of the gate to hold every concept below zero at the other tokens."""
    needed = torch.cat([concepts(part).amax(1) / (-gate(part)[:, 0]).clamp(min=0.1) for part in others.split(1024)])
    strength = GATE_MARGIN * needed.quantile(0.999).clamp(min=0)
    return Affine(concepts.weight + strength * gate.weight, concepts.bias + strength * gate.bias)
