"""Held-out KL and PGD-20 against L0 on one block: recipes at equal training time, beside two baselines.

    python benchmarks/recipes.py --dataset TEXTS --output_dir runs/recipes

Every run is taken to a given L0, so that they can be compared there. Finished runs are kept.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from transformers import TrainerCallback, set_seed

from unweave import VPDConfig, VPDDecomposition, VPDTrainer, VPDTrainingArguments
from unweave.cli.options import pick, read_recipe
from unweave.cli.report import Report

EXAMPLES = Path(__file__).parents[1] / "examples"
L0S = (20, 60, 180)
SHARED = {"matrices": ["layers.3"], "split_attention": True, "per_device_train_batch_size": 8, "sequence_length": 64}
SHARED |= {"eval_windows": 16, "save_strategy": "no", "logging_steps": 10**6, "disable_tqdm": True}
SHARED |= {"torch_compile": False, "kl_budget": 0.35}  # with a budget, the threshold is moved to the L0 at the end
UNTRAINED = {"gate": "size", "max_steps": 0}
PAPER = {"learning_rate": 3e-3, "gate_width": 128, "gate_layers": 2, "delta_warmup_steps": 200}

# Each run's recipe, what it changes there, and its L0s. The last ones take one thing from the default, or add one.
RUNS = {
    "default": ("vpd-default", {}, L0S),
    "local fit": ("vpd-default", UNTRAINED, L0S),
    "vpd-paper": ("vpd-paper", PAPER, L0S),
    "top singular vectors": ("vpd-default", UNTRAINED | {"init": "exact"}, L0S),
    "top neurons": ("vpd-default", UNTRAINED | {"init": "exact", "num_subcomponents": "neurons"}, L0S),
    "no size loss": ("vpd-default", {"size_weight": 0.0}, L0S[1:2]),
    "no local fit": ("vpd-default", {"init": "exact"}, L0S[1:2]),
    "no sampled head": ("vpd-default", {"head_samples": 0}, L0S[1:2]),
    "shared sources": ("vpd-default", {"shared_share": 0.5}, L0S[1:2]),
}
PLOTTED = {"kl_importance_masked": ("KL, m = g", 0.5), "kl_pgd20": ("KL, PGD-20", 1.5)}
SHOWN = ("l0", *PLOTTED, "kl_single_removal", "induction", "kl_zero_masked")


class StepClock(TrainerCallback):
    def __init__(self):
        self.times = []

    def on_step_end(self, *args, **kwargs):
        self.times.append(time.process_time())


@torch.no_grad()
def make_baseline(model, windows, singular):
    """A token keeps the parts with the longest outputs: W's singular vectors, or the neurons of an exact start.

    Lengths are relative to the matrix's own output, or the matrices with the largest outputs would take every place.
    """
    for part in model.components.values() if singular else ():
        left, values, right = torch.linalg.svd(part.W.T, full_matrices=False)
        part.V.zero_()[:, : len(values)] = left
        part.U.zero_()[: len(values)] = values[:, None] * right
    pairs = zip(model.components.values(), model.clean_pass(windows)[1], strict=True)
    model.gate.turn_on_above([part.U.norm(dim=1) / (x @ part.W.T).norm(dim=-1).mean() + 1e-12 for part, x in pairs])


def build(values, dataset):
    set_seed(0)
    model = VPDDecomposition.from_subject(values["subject"], **pick(values, VPDConfig))
    return VPDTrainer(model, VPDTrainingArguments(**pick(values, VPDTrainingArguments)), dataset)


def steps_within(seconds, values, dataset):
    """Counted in processor time, so that other work on the machine does not matter."""
    brief = {"max_steps": 8, "fit_tokens": 512, "kl_budget": None, "delta_warmup_steps": 0}
    trainer, clock = build(values | brief, dataset), StepClock()
    trainer.add_callback(clock)
    trainer.train()
    return round(seconds / torch.tensor(clock.times, dtype=torch.float64).diff().median().item())


def run(name, values, dataset, seconds):
    if values.get("max_steps") != 0:
        values = values | {"max_steps": steps_within(seconds, values, dataset)}
    trainer = build(values, dataset)
    if name.startswith("top"):
        make_baseline(trainer.model, next(trainer.corpus.batches(8, 0)), singular="singular" in name)
    trainer.train()
    figures = trainer.evaluate()
    return {"steps": values["max_steps"]} | {key: figures[f"eval_{key}"] for key in SHOWN}


def draw(curves, file):
    figure = Figure((10, 3.6), dpi=100, layout="constrained")
    for axes, (key, (title, limit)) in zip(figure.subplots(1, len(PLOTTED)), PLOTTED.items(), strict=True):
        for name, points in curves.items():
            if len(points) > 1:
                style = ".--" if name.startswith("top") else "o-"
                axes.plot([point["l0"] for point in points], [point[key] for point in points], style, label=name)
        axes.axhline(limit, color="grey", linestyle=":", label="the limit")
        axes.set(title=title, xlabel="L0", xscale="log", yscale="log")
        axes.set_xticks(L0S, map(str, L0S))
        axes.set_xticks([], minor=True)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, metadata={"Software": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dataset", help="Default: text that the subject samples.")
    parser.add_argument("--seconds", type=float, default=25, help="Processor time for each run's steps. [25]")
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    curves, table = {name: [] for name in RUNS}, {}
    for name, (recipe, changes, l0s) in RUNS.items():
        for l0 in l0s:
            values = read_recipe(EXAMPLES / f"{recipe}.yaml") | SHARED | changes
            values |= {"target_l0": l0, "output_dir": str(options.output_dir)}
            if not (file := options.output_dir / f"{name}, {l0}.json").exists():
                file.write_text(json.dumps(run(name, values, options.dataset, options.seconds)))
            table[file.stem] = json.loads(file.read_text())
            curves[name].append(table[file.stem])
    draw(curves, options.output_dir / "recipes.png")
    print(Report.table({"run": table}))
