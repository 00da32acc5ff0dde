"""Losses and gradients, step by step through the trainers, against the literal implementations."""

import pytest
import torch

from unweave.cli.options import pick, read_recipe
from unweave.pcd.training.arguments import PCDTrainingArguments
from unweave.vpd import adversary
from unweave.vpd.masks import uniform

import tiny
from literal import LiteralPCD, LiteralVPD
from shadow import shadowed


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
    if recipe == "vpd-default":
        settings["tolerance"] = 2e-3  # its gradients are projected, so each is a difference of larger terms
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
