"""Losses and gradients, step by step through the trainers, against the literal implementations."""

import pytest
import torch
import transformers

from unweave.cli.options import pick, read_recipe
from unweave.pcd.training.arguments import PCDTrainingArguments
from unweave.vpd import adversary
from unweave.vpd.masks import uniform

import tiny
from literal import LiteralPCD, LiteralVPD


class Shadow(transformers.TrainerCallback):
    """Runs the literal implementation on each step's weights, batch and random numbers."""

    def __init__(self, trainer, make_literal, tolerance):
        self.tolerance = tolerance
        self.trainer, self.make_literal, self.checked = trainer, make_literal, []
        trainer.add_callback(self)

    def on_train_begin(self, args, state, control, **kwargs):
        self.literal = self.make_literal()
        self.batches = self.trainer.corpus.batches(args.per_device_train_batch_size, args.seed)
        if isinstance(self.literal, LiteralVPD):
            self.batches = (batch["input_ids"] for batch in self.trainer.batches())
            self.literal.fishers = self.trainer.objective.fishers

    def on_step_begin(self, args, state, control, model, **kwargs):
        for name, weight in self.literal.weights.items():
            weight.data.copy_(model.own_weights()[name])
            weight.grad = None
        if steering := getattr(self.trainer, "steering", None):
            self.literal.sparsity_scale = float(steering.scale)
        with torch.random.fork_rng():
            step = [state.global_step] if isinstance(self.literal, LiteralVPD) else []
            self.losses = self.literal.backward(next(self.batches), args, *step)

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        expected = {name: weight.grad for name, weight in self.literal.weights.items()}
        tiny.assert_alike({name: model.own_weights()[name].grad for name in expected}, expected, self.tolerance)

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            found = {name.removesuffix("_loss"): value for name, value in logs.items() if name.endswith("_loss")}
            assert found == pytest.approx({name: loss.item() for name, loss in self.losses.items()}, rel=1e-4, abs=1e-7)
            self.checked.append(found)


def shadowed(model, make_literal, folder, tolerance=1e-3, **settings):
    trainer = tiny.trainer(model, folder, **settings | {"logging_steps": 1, "max_grad_norm": 0.0})
    shadow = Shadow(trainer, make_literal, tolerance)
    trainer.train()
    assert len(shadow.checked) == 3
    return shadow


def share_sign_steps(monkeypatch):
    """Check the gradient of every PGD ascent against the literal one, then step on the literal one.

    Rounding can flip the sign of a gradient that is nearly 0, and the two searches would part from there.
    """
    ascend, backward, recorded = LiteralVPD.ascend, adversary._backward, []

    def record(self, grads, args):
        recorded.append({"subcomponents": torch.cat(grads[:-1], -1), "deltas": grads[-1]})
        ascend(self, grads, args)

    def check(batch, sources, weight):
        backward(batch, sources, weight)
        expected = recorded.pop(0)
        tiny.assert_alike({name: r.grad for name, r in sources._asdict().items()}, expected, 1e-3)
        for name, r in sources._asdict().items():
            r.grad.copy_(expected[name])

    monkeypatch.setattr(LiteralVPD, "ascend", record)
    monkeypatch.setattr(adversary, "_backward", check)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
@pytest.mark.parametrize("recipe", tiny.RECIPES)
def test_vpd(kind, recipe, tmp_path, monkeypatch):
    config, settings = tiny.recipe(recipe)
    if settings.get("adversary") == "pgd":
        share_sign_steps(monkeypatch)
    subject = tiny.subject(kind)
    model = tiny.vpd(subject, **config)
    tiny.perturb(model.own_weights().values(), 0.05)
    # At the recipe's weight, the Δ loss would drown the other gradients of U and V.
    settings |= {"delta_weight": 1.0} if settings.get("delta_weight") else {}
    shadow = shadowed(model, lambda: LiteralVPD(subject, model, uniform), tmp_path, **settings)
    if settings.get("adversary") == "persistent":
        ours = shadow.trainer.objective.adversary.sources.subcomponents
        assert (ours - torch.cat(shadow.literal.sources[:-1], -1)).abs().mean() < 1e-5


def test_vpd_with_rows_that_share_their_sources(tmp_path):
    subject = tiny.subject("gpt_neox")
    model = tiny.vpd(subject)
    settings = {"shared_share": 0.5, "per_device_train_batch_size": 8, "frequency_weight": 1e-3}
    settings["tolerance"] = 5e-3  # here one projected gradient is a small difference of large terms
    shadow = shadowed(model, lambda: LiteralVPD(subject, model, uniform), tmp_path, **settings)
    ours = shadow.trainer.objective.adversary.sources.subcomponents
    assert (ours - torch.cat(shadow.literal.sources[:-1], -1)).abs().mean() < 1e-4
    assert [len(row.unique(dim=0)) for row in ours[:5]] == [1, 1, 8, 8, 8]


@pytest.mark.parametrize("kind", ["opt", "phi", "granite"])
def test_vpd_with_other_heads_and_options(kind, tmp_path):
    subject = tiny.subject(kind)
    model = tiny.vpd(subject, gate="size" if kind == "opt" else "hybrid", num_subcomponents=7, init="random")
    settings = {"adversary_scope": "row", "use_delta": kind != "opt", "layerwise_weight": 1.0, "subset_weight": 1.0}
    settings |= {"delta_weight": None if kind == "phi" else 1.0}
    shadowed(model, lambda: LiteralVPD(subject, model, uniform), tmp_path, **settings)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "phi", "granite"])
@pytest.mark.parametrize("recipe", ["pcd-paper-llama-3.1-8b", "pcd-qwen2.5-1.5b"])
def test_pcd(kind, recipe, tmp_path):
    values = read_recipe(tiny.EXAMPLES / f"{recipe}.yaml")
    subject = tiny.subject(kind)
    model = tiny.pcd(subject, normalize=values.get("normalize", True), write_layer=int(kind == "phi"))
    settings = pick(values, PCDTrainingArguments) | {"max_steps": 3, "per_device_train_batch_size": 4}
    settings |= {"dead_after_tokens": 16, "revival_k": 10, "revival_weight": 0.5}
    shadow = shadowed(model, lambda: LiteralPCD(subject, model), tmp_path, **settings)
    assert shadow.checked[0]["revival"] == 0 and shadow.checked[2]["revival"] != 0
    assert torch.equal(model.encoder.idle_tokens, shadow.literal.stats["idle_tokens"])
