"""Held-out quality against training steps, for the default recipe, `vpd-paper` and `spd`, on one block.

    python benchmarks/recipes.py --dataset TEXTS --output_dir runs/recipes

Every run is steered to one L0, which stands in for a sweep of the sparsity weight. Finished runs are kept.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from transformers import set_seed

from unweave import VPDConfig, VPDDecomposition, VPDTrainer, VPDTrainingArguments
from unweave.cli.options import pick, read_recipe

EXAMPLES = Path(__file__).parents[1] / "examples"
SHARED = {"matrices": ["layers.3"], "target_l0": 20, "per_device_train_batch_size": 4, "sequence_length": 64}
SHARED |= {"eval_pgd_steps": 20, "eval_windows": 8, "save_strategy": "no", "logging_steps": 1000, "disable_tqdm": True}
SHARED |= {"torch_compile": False, "eval_strategy": "steps", "eval_steps": 0.25}
SHARED |= {"gate_width": 256, "gate_layers": 2}
RUNS = {
    "default, 120 steps": ("vpd-default", {"max_steps": 120}),
    "default, 300 steps": ("vpd-default", {"max_steps": 300}),
    "default, 1200 steps": ("vpd-default", {"max_steps": 1200}),
    **{f"vpd-paper, lr {lr}": ("vpd-paper", {"max_steps": 1200, "learning_rate": lr}) for lr in (3e-4, 1e-3, 3e-3)},
    "spd, lr 0.003": ("spd", {"max_steps": 400, "learning_rate": 3e-3}),
}
SHOWN = {"l0": "L0", "kl_importance_masked": "KL, m = g", "kl_pgd20": "KL, PGD-20", "kl_unmasked": "KL, all ones"}


def run(recipe, settings, dataset):
    values = read_recipe(EXAMPLES / f"{recipe}.yaml") | SHARED | settings
    set_seed(0)
    model = VPDDecomposition.from_subject(values["subject"], **pick(values, VPDConfig))
    trainer = VPDTrainer(model, VPDTrainingArguments(**pick(values, VPDTrainingArguments)), dataset)
    trainer.train()
    logs = [log for log in trainer.state.log_history if "eval_l0" in log]
    return {"step": [log["step"] for log in logs]} | {key: [log[f"eval_{key}"] for log in logs] for key in SHOWN}


def draw(curves, file):
    figure = Figure((12, 3.4), dpi=100, layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(SHOWN)), SHOWN.items(), strict=True):
        for name, curve in curves.items():
            axes.plot(curve["step"], curve[key], "o-" if "default" in name else ".--", label=name)
        axes.set(title=title, xlabel="step", xscale="log", yscale="linear" if key == "kl_unmasked" else "log")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, metadata={"Software": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dataset", help="Default: text that the subject samples.")
    parser.add_argument("--output_dir", type=Path, required=True)
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    curves = {}
    for name, (recipe, settings) in RUNS.items():
        if not (file := options.output_dir / f"{name}.json").exists():
            file.write_text(
                json.dumps(run(recipe, settings | {"output_dir": str(options.output_dir)}, options.dataset))
            )
        curves[name] = json.loads(file.read_text())
    draw(curves, options.output_dir / "recipes.png")
    print(json.dumps({name: {key: values[-1] for key, values in curve.items()} for name, curve in curves.items()}))
