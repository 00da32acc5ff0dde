"""Held-out figures of a decomposition. Any one of them can hide a broken run, so they come together."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.vpd.adversary import PGD_STEP_SIZE, PGD_STEPS, pgd
from unweave.vpd.evaluation.removal import worst_removal
from unweave.vpd.layers.components import relative_size
from unweave.vpd.masks import GatedBatch, Sources
from unweave.vpd.modeling import Masks, VPDDecomposition
from unweave.vpd.validity import judge

PGD_SEEDS = 3
PASSAGE = 32  # tokens that are given twice, to measure induction
ALIVE = 1e-6  # the mean importance above which a subcomponent counts as alive
ROUNDING = 1e-5  # a Δ this small, relative to W, is float32's rounding, and not worth masking

Masking = Callable[[GatedBatch], tuple[Masks, Masks]]


@torch.no_grad()
def decomposition_metrics(
    model: VPDDecomposition, windows: Tensor, batch_size: int, use_delta: bool, pgd_steps: int = PGD_STEPS
) -> dict[str, Any]:
    """Sparsity, the loss under each kind of mask and under attack, induction, the size of Δ, and a verdict."""
    deltas = _relative_deltas(model)
    use_delta = use_delta and max(deltas.values()) > ROUNDING
    doubled = doubled_passages(model, windows)
    copying = {} if doubled is None else induction(gated_batches(model, doubled, batch_size, use_delta))
    batches = gated_batches(model, windows, batch_size, use_delta)
    for batch in batches:
        batch.z = batch.g  # to free its memory
    loss, table = model.subject.head.loss_name, _matrix_table(batches, deltas)
    figures: dict[str, Any] = {key: sum(row[key] for row in table.values()) for key in ("l0", "alive", "subcomponents")}

    losses = {name: _masked_losses(batches, masking) for name, masking in maskings().items()}
    figures |= {f"{loss}_{name}": values[0] for name, values in losses.items()}
    removal = worst_removal(batches)
    figures |= {f"{loss}_single_removal": removal.kl, "worst_removal": f"{removal.matrix}:{removal.unit}"}
    attacks = [attacked_kl(batches, seed, pgd_steps) for seed in range(PGD_SEEDS)]
    figures |= {f"{loss}_pgd{steps}": max(attack[steps] for attack in attacks) for steps in attacks[0]}
    figures |= copying
    if loss == "kl":
        figures["ce_subject"] = float(mean_over(batches, lambda batch: _losses(batch, batch.clean_states))[1])
        figures |= {f"ce_{name}": values[1] for name, values in losses.items()}
    figures["delta"] = sum(row["delta"] for row in table.values()) / len(table)
    return figures | {"windows": len(windows)} | judge(figures, loss) | {"matrices": table}


@torch.no_grad()
def gated_batches(
    model: VPDDecomposition, windows: Tensor, batch_size: int, use_delta: bool, head_samples: int = 0
) -> list[GatedBatch]:
    batches: list[GatedBatch] = []
    for ids in windows.split(batch_size):
        batches.append(batch := GatedBatch(model, ids, use_delta, head_samples=head_samples))
        batch.factors = batches[0].factors  # one copy of U and V for all
        batch.release_inputs()
    return batches


def mean_over(batches: Sequence[GatedBatch], measure: Callable[[GatedBatch], Tensor]) -> Tensor:
    return torch.stack([measure(batch) * len(batch) for batch in batches]).sum(0) / sum(map(len, batches))


def maskings() -> dict[str, Masking]:
    """The masks that are measured. Only the random ones have Δ on."""
    generator = torch.Generator().manual_seed(0)

    def stochastic(batch: GatedBatch) -> tuple[Masks, Masks]:
        rows = [Sources.uniform(batch.model, 1, batch.g.shape[1], generator) for _ in batch.g]
        return batch.masks(Sources(*map(torch.cat, zip(*rows, strict=True))))

    def from_g(mask: Callable[[Tensor], Tensor]) -> Masking:
        return lambda batch: (batch.model.split(mask(batch.g)), {})

    return {
        "unmasked": from_g(torch.ones_like),
        "importance_masked": from_g(lambda g: g),
        "rounded_masked": from_g(torch.ceil),
        "stochastic_masked": stochastic,
        "zero_masked": from_g(torch.zeros_like),
    }


@torch.no_grad()
def masked_kl(batches: Sequence[GatedBatch], masking: Masking) -> float:
    return float(mean_over(batches, lambda batch: batch.kl(*masking(batch))))


def attacked_kl(batches: Sequence[GatedBatch], seed: int, most_steps: int = PGD_STEPS) -> dict[int, float]:
    """The KL after 20 steps of an attack, then after 40, 80 and so on.

    It moves one set of sources for all rows and positions, so the batch size does not affect it.
    """
    sources = Sources.uniform(batches[0].model, 1, 1, torch.Generator().manual_seed(seed))
    results: dict[int, float] = {}
    done, steps = 0, PGD_STEPS
    while steps <= most_steps:
        sources = pgd(batches, sources, steps - done, PGD_STEP_SIZE)
        results[steps] = masked_kl(batches, functools.partial(GatedBatch.masks, sources=sources))
        done, steps = steps, 2 * steps
    return results


def doubled_passages(model: VPDDecomposition, windows: Tensor) -> Int[Tensor, "rows seq"] | None:
    """Each row's opening, twice. There are none if the subject reads vectors, or the rows are too short."""
    if windows.is_floating_point():
        return None
    start = len(model.header)
    room = (model.subject.context_length or math.inf) - start
    length = int(min(PASSAGE, windows.shape[1] - start, room / 2))
    return torch.cat([windows[:, : start + length], windows[:, start : start + length]], 1) if length > 1 else None


@torch.no_grad()
def induction(passages: Sequence[GatedBatch]) -> dict[str, float]:
    """Top-1 accuracy on the second copy of a passage: with m = g, and from the subject.

    The copy's first token can't be foreseen, and is left out.
    """

    def accuracies(batch: GatedBatch) -> Float[Tensor, " 2"]:
        model, ids = batch.model, batch.input_ids
        length = (ids.shape[1] - len(model.header)) // 2
        states = torch.stack([batch.states(model.split(batch.g), {}), batch.clean_states])
        predicted = model.subject.head.likeliest(states[..., -length:-1, :])
        return (predicted == ids[:, 1 - length :].to(predicted.device)).float().mean((1, 2))

    return dict(zip(("induction", "induction_subject"), mean_over(passages, accuracies).tolist(), strict=True))


def _masked_losses(batches: Sequence[GatedBatch], masking: Masking) -> list[float]:
    return mean_over(batches, lambda batch: _losses(batch, batch.states(*masking(batch)))).tolist()


def _losses(batch: GatedBatch, states: Tensor) -> Float[Tensor, " losses"]:
    """The divergence from the subject and, for a language model, the cross-entropy of the next tokens."""
    losses = [batch.head.divergence(batch.target, states).mean()]
    if batch.head.loss_name == "kl":
        losses.append(batch.head.cross_entropy(states[:, :-1], batch.input_ids[:, 1:]).mean())
    return torch.stack(losses)


def _relative_deltas(model: VPDDecomposition) -> dict[str, float]:
    """‖Δ‖ / ‖W‖."""
    weights = model.weights()
    return {name: float(relative_size(delta, weights[name]).sqrt()) for name, delta in model.deltas().items()}


def _matrix_table(batches: Sequence[GatedBatch], deltas: dict[str, float]) -> dict[str, dict[str, Any]]:
    model = batches[0].model
    rates = model.split(mean_over(batches, lambda batch: (batch.g > 0).float().mean((0, 1))))
    means = model.split(mean_over(batches, lambda batch: batch.g.mean((0, 1))))
    return {
        name: {
            "subcomponents": size,
            "alive": int((means[name] > ALIVE).sum()),
            "l0": float(rates[name].sum()),
            "delta": deltas[name],
        }
        for name, size in model.sizes.items()
    }
