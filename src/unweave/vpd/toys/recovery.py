"""Decomposing a toy model, and scoring the result against its known mechanisms."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from unweave.vpd.analysis.clustering import cluster
from unweave.vpd.evaluation.metrics import ALIVE
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.plots import draw_matrices
from unweave.vpd.training.trainer import VPDTrainer

PROBE = 0.75  # the value of the one feature that is on, when importances are read
SCORES = ("mmcs", "ml2r", "features_recovered", "cross_layer_share")
ROWS = 16_384  # for finding dead subcomponents, and for clustering


class Toy(NamedTuple):
    subject: dict[str, Any]  # fields of `ToyConfig`
    settings: dict[str, Any]  # fields of `VPDConfig` and `VPDTrainingArguments`


# An exact start would be given the answer, since it lines subcomponents up with the features. With so few
# tokens to a row, random masks do as well as an adversary.
_SHARED = {
    **{"init": "random", "gate": "transformer", "gate_width": 128, "gate_layers": 1},
    **{"stochastic_weight": 1.0, "layerwise_weight": 1.0, "adversarial_weight": 0.0, "size_weight": 0.0},
    **{"kl_budget": None, "p_start": 2.0, "p_end": 1.0, "kl_knee": 0.0, "token_clip": 0.0, "delta_weight": 0.1},
    **{"learning_rate": 1e-2, "warmup_steps": 100, "lr_scheduler_type": "cosine", "relative_steps": False},
    **{"per_device_train_batch_size": 256, "max_steps": 3000, "max_grad_norm": 0.0, "seed": 0},
    **{"logging_steps": 500, "save_steps": 1000, "torch_compile": False},
    **{"eval_windows": 2048, "per_device_eval_batch_size": 2048},
}
_SMALL = _SHARED | {"num_subcomponents": 80, "gate": "mlp", "gate_width": 4, "leaky_masks": True, "muon": False}
_SMALL |= {"importance_weight": 2e-3, "p_start": 1.0, "learning_rate": 2e-2, "weight_decay": 0.1, "max_steps": 2000}
_SMALL |= {"delta_warmup_steps": 200, "delta_warmup_lr": 0.01}
_LARGE = _SHARED | {"num_subcomponents": 200, "importance_weight": 1e-4}
_RESIDUAL = _SHARED | {"matrices": ["layers"], "num_subcomponents": 128, "gate": "mlp", "gate_width": 8}
_RESIDUAL |= {"importance_weight": 6e-5, "p_end": 2.0, "delta_weight": 1.0, "learning_rate": 5e-3, "max_steps": 2500}
_MLP = {"kind": "resid-mlp", "features": 100, "density": 0.01}
TOYS = {
    "tms-5-2": Toy({"features": 5, "hidden": 2}, _SMALL),
    "tms-5-2-id": Toy({"features": 5, "hidden": 2, "layers": 1}, _SMALL),
    "tms-40-10": Toy({"features": 40, "hidden": 10}, _LARGE),
    "tms-40-10-id": Toy({"features": 40, "hidden": 10, "layers": 1}, _LARGE),
    "resid-mlp-1": Toy(_MLP | {"hidden": 50, "layers": 1}, _RESIDUAL),
    "resid-mlp-2": Toy(_MLP | {"hidden": 25, "layers": 2}, _RESIDUAL | {"num_subcomponents": 200}),
}


class ToyTrainer(VPDTrainer):
    """Ends by deleting the dead subcomponents.

    They are tiny, but their directions are arbitrary, and in two dimensions one of them often lies closer to a
    feature than its true subcomponent does. MMCS would then be flattered, and ML2R spoilt.
    """

    def train(self, *args: Any, **kwargs: Any) -> Any:
        output = super().train(*args, **kwargs)
        with torch.no_grad():
            for name, g in self.model.importances(next(self.corpus.batches(ROWS, self.data_seed))).items():
                self.model.components[name].U[g.mean((0, 1)) <= ALIVE] = 0
        return output


def column_match(
    W: Float[Tensor, "hidden features"], reads: Float[Tensor, "features C"], writes: Float[Tensor, "C hidden"]
) -> tuple[float, float]:
    """MMCS and ML2R: for each column j of W, the best cosine with reads[j, c]·writes[c], and the ratio of norms."""
    parts = reads[:, :, None] * writes
    best = F.cosine_similarity(parts, W.T[:, None], dim=-1, eps=1e-12).max(1)
    winners = parts[torch.arange(len(parts)), best.indices]
    return float(best.values.mean()), float((winners.norm(dim=1) / W.norm(dim=0)).mean())


@torch.no_grad()
def one_hot_importances(model: VPDDecomposition) -> dict[str, Float[Tensor, "features C"]]:
    return {name: g.cpu() for name, g in model.importances(PROBE * torch.eye(model.subject.features)).items()}


def matching(g: Float[Tensor, "features C"]) -> Tensor:
    """The subcomponent for each feature, no two alike, that gives the largest total importance."""
    return torch.as_tensor(linear_sum_assignment(g, maximize=True)[1])


def identity_score(g: Float[Tensor, "features C"]) -> dict[str, int]:
    """How many features have a subcomponent to themselves, and how many entries break that pattern."""
    own = F.one_hot(matching(g), g.shape[1]).bool()
    missing, stray = own & (g < 0.9), ~own & (g > 0.1)
    alone = ~missing.any(1) & ~stray.any(1) & ~stray.any(0)[matching(g)]
    return {"features_recovered": int(alone.sum()), "identity_errors": int(missing.sum() + stray.sum())}


def cross_layer_share(groups: list[list[tuple[str, int]]], owners: dict[str, list[int]]) -> float:
    """The share of features whose subcomponents in all layers make one group, with none of another feature's.

    `owners` gives, for each layer's input matrix, each feature's subcomponent.
    """
    features = [set(zip(owners, units, strict=True)) for units in zip(*owners.values(), strict=True)]
    owned = set().union(*features)
    owned_in_groups = [owned.intersection(group) for group in groups]
    return sum(feature in owned_in_groups for feature in features) / len(features)


def _input_matrices(model: VPDDecomposition) -> list[str]:
    """Those that should have one subcomponent for each feature."""
    return ["embed"] if model.subject.net.is_tms else [name for name in model.sizes if name.endswith("mlp_in")]


@torch.no_grad()
def toy_scores(model: VPDDecomposition) -> dict[str, Any]:
    toy, importances = model.subject.net, one_hot_importances(model)
    table = {name: {"used": int((g > 0.1).any(0).sum())} for name, g in importances.items()}
    inputs = _input_matrices(model)
    for name in inputs:
        table[name] |= identity_score(importances[name])
    scores: dict[str, Any] = {"features": toy.config.features}
    scores["features_recovered"] = min(table[name]["features_recovered"] for name in inputs)
    if toy.is_tms:
        part = model.components["embed"]
        scores["mmcs"], scores["ml2r"] = column_match(part.W, part.V, part.U)
    elif len(inputs) > 1:
        rows = toy.sample(ROWS, torch.Generator().manual_seed(0))
        groups = [group["members"] for group in cluster(model, rows.split(2048))["components"]]
        scores["cross_layer_share"] = cross_layer_share(groups, {n: matching(importances[n]).tolist() for n in inputs})
    return scores | {"one_hot_inputs": table}


@torch.no_grad()
def draw_toy(model: VPDDecomposition, folder: Path) -> None:
    """importances.png, in which a right answer is a diagonal, and weights.png."""
    toy, importances, panels = model.subject.net, one_hot_importances(model), {}
    for name, g in importances.items():
        first = matching(g).tolist() if (g > 0.1).any(0).sum() >= 0.9 * len(g) else []
        rest = [c for c in g.sum(0).argsort(descending=True).tolist() if c not in first]
        panels[name] = g[:, first + rest]
    title = "Importance, with one feature on"
    draw_matrices(panels, title, "feature", "subcomponent, sorted", folder / "importances.png")

    panels = {}
    for name in _input_matrices(model):
        part, own = model.components[name], matching(importances[name])
        features = torch.eye(toy.config.features) if toy.is_tms else toy.embed.weight.T
        features = features.to(part.V)
        panels[name] = features @ part.W.T
        panels[f"{name}, one subcomponent a row"] = (features @ part.V[:, own]).diagonal()[:, None] * part.U[own]
    draw_matrices(panels, "What each feature sends to the hidden units", "feature", "unit", folder / "weights.png")
