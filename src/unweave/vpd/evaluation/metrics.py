"""Held-out figures of a decomposition. Any one of them can hide a broken run, so they come together."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unweave.vpd.adversary import pgd
from unweave.vpd.masks import Sources, Trial
from unweave.vpd.modeling import Masks, VPDDecomposition
from unweave.vpd.training.losses import relative_size

PGD_STEPS, PGD_STEP_SIZE = 20, 0.1
ALIVE = 1e-6  # the mean importance above which a subcomponent counts as alive


@torch.no_grad()
def decomposition_metrics(
    model: VPDDecomposition, windows: Tensor, batch_size: int, use_delta: bool, pgd_steps: int = PGD_STEPS
) -> dict[str, Any]:
    """Sparsity, the loss under each kind of mask and under attack, the size of Δ, and a verdict.

    The attack moves one set of sources for all rows and positions, so the batch size does not affect it.
    """
    trials = [Trial(model, ids, use_delta) for ids in windows.split(batch_size)]
    for trial in trials:  # one copy of U and V for all, and no z
        trial.factors, trial.z = trials[0].factors, trial.g
    head, generator = model.subject.head, torch.Generator().manual_seed(0)
    sources = Sources.uniform(model, 1, 1, generator)

    def mean(measure: Callable[[Trial], Tensor]) -> Tensor:
        return torch.stack([measure(trial) * len(trial.input_ids) for trial in trials]).sum(0) / len(windows)

    def stochastic(trial: Trial) -> tuple[Masks, Masks]:
        rows = [Sources.uniform(model, 1, trial.g.shape[1], generator) for _ in trial.g]
        return trial.masks(Sources(*map(torch.cat, zip(*rows, strict=True))))

    masks: dict[str, Callable[[Trial], tuple[Masks, Masks]]] = {
        "unmasked": lambda trial: (model.split(torch.ones_like(trial.g)), {}),
        "importance_masked": lambda trial: (model.split(trial.g), {}),
        "rounded_masked": lambda trial: (model.split(trial.g.ceil()), {}),
        "stochastic_masked": stochastic,
        "zero_masked": lambda trial: (model.split(torch.zeros_like(trial.g)), {}),
    }
    losses = {name: mean(lambda t: _losses(t, t.states(*masks[name](t)))).tolist() for name in masks}  # noqa: B023
    table = _matrix_table(model, mean(lambda t: (t.g > 0).float().mean((0, 1))), mean(lambda t: t.g.mean((0, 1))))
    found: dict[str, Any] = {key: sum(row[key] for row in table.values()) for key in ("l0", "alive", "subcomponents")}
    found |= {f"{head.loss_name}_{name}": values[0] for name, values in losses.items()}

    done, budget = 0, PGD_STEPS
    while budget <= pgd_steps:  # a longer attack goes on from the shorter one
        sources = pgd(trials, sources, budget - done, PGD_STEP_SIZE)
        found[f"{head.loss_name}_pgd{budget}"] = float(mean(lambda t: t.kl(*t.masks(sources))))  # noqa: B023
        done, budget = budget, 2 * budget
    if head.loss_name == "kl":
        found["ce_subject"] = float(mean(lambda trial: _losses(trial, trial.clean_states))[1])
        found |= {f"ce_{name}": values[1] for name, values in losses.items()}
    found["delta"] = sum(row["delta"] for row in table.values()) / len(table)
    rank = sum(min(W.shape) for W in model.weights().values())
    return found | {"windows": len(windows), "verdict": verdict(found, head.loss_name, rank), "matrices": table}


def _losses(trial: Trial, states: Tensor) -> Tensor:
    """The divergence from the subject and, for a language model, the cross-entropy of the next tokens."""
    head = trial.model.subject.head
    found = [head.divergence(trial.target, states).mean()]
    if head.loss_name == "kl":
        found.append(head.cross_entropy(states[:, :-1], trial.input_ids[:, 1:]).mean())
    return torch.stack(found)


def _matrix_table(model: VPDDecomposition, rates: Tensor, means: Tensor) -> dict[str, dict[str, Any]]:
    rate, mean, deltas, weights = model.split(rates), model.split(means), model.deltas(), model.weights()
    return {
        name: {
            "subcomponents": size,
            "alive": int((mean[name] > ALIVE).sum()),
            "l0": float(rate[name].sum()),
            "delta": float(relative_size(deltas[name], weights[name]).sqrt()),
        }
        for name, size in model.sizes.items()
    }


def verdict(found: dict[str, Any], loss: str, rank: int) -> str:
    """Rules of thumb. Each loss is judged against that of removing the matrices altogether."""
    kinds = ("importance_masked", "unmasked", "zero_masked", "pgd20")
    gated, whole, removed, attacked = (found[f"{loss}_{kind}"] for kind in kinds)
    faults = {
        "Collapsed: the important subcomponents do little better than none. Lower the minimality weights, or train "
        "longer.": gated > 0.8 * removed,
        "Dense: tokens need too many subcomponents for the decomposition to explain much. Set target_l0, or train "
        "longer.": found["l0"] > min(0.1 * found["subcomponents"], rank),
        "Unfaithful: all the subcomponents together do not behave like the subject. Raise the weight of the Δ "
        "loss.": whole > 0.1 * removed,
        "Fails under attack: some subcomponents that the gate calls unimportant can't be ablated. Raise "
        "adversarial_weight, or train longer.": attacked > min(removed, max(5 * gated, 0.25 * removed)),
    }
    sound = "Sparse, faithful, and holds under a 20-step attack."
    return " ".join(fault for fault, present in faults.items() if present) or sound
