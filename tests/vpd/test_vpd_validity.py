"""Measuring whether unimportant subcomponents can be removed, and the budgets that keep it so."""

import json
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from _unweave_launcher import main
from unweave import VPDDecomposition
from unweave.vpd.evaluation import metrics
from unweave.vpd.evaluation.metrics import decomposition_metrics, doubled_passages, gated_batches, induction
from unweave.vpd.evaluation.removal import worst_removal
from unweave.vpd.training.calibration import FARTHEST, Calibration, furthest
from unweave.vpd.training.objective import Objective
from unweave.vpd.training.steering import ByBudget
from unweave.vpd.validity import judge

import tiny

WINDOWS = torch.randint(5, tiny.VOCAB, (6, 8), generator=torch.Generator().manual_seed(0))
SOUND = {"l0": 50, "subcomponents": 3000, "kl_unmasked": 0.0, "kl_zero_masked": 6.0, "kl_pgd20": 1.5}
SOUND |= {"kl_importance_masked": 0.5, "kl_stochastic_masked": 0.5, "kl_single_removal": 0.05}
SOUND |= {"induction": 0.54, "induction_subject": 0.8}


@torch.no_grad()
def test_the_shortlist_finds_a_pair_that_cancels():
    model = tiny.vpd(matrices=["1.mlp"], gate="size")
    name = model.find("down_proj", 0)
    part = model.components[name]
    part.V[:, 38:], part.U[38:] = torch.randn(48, 1), torch.randn(32) * torch.tensor([[1.0], [-1.0]])
    model.gate.bias[-2:] = -100
    own, g = model(WINDOWS).logits.log_softmax(-1), model.importances(WINDOWS)

    def kl(name, unit):
        mask = torch.where((torch.arange(40) == unit) & (g[name] == 0), 0.0, 1.0)
        masked = model(WINDOWS, {name: mask}, {name: torch.ones(())}).logits.log_softmax(-1)
        return float((own.exp() * (own - masked)).sum(-1).mean())

    found = worst_removal(gated_batches(model, WINDOWS, 4, use_delta=True))
    assert found.matrix == name and found.unit >= 38
    assert found.kl == pytest.approx(max(kl(*unit) for unit in model.unit_names()), rel=1e-3)


@torch.no_grad()
def test_induction_is_accuracy_on_the_second_copy(monkeypatch):
    model = tiny.vpd(tiny.subject("qwen2"))  # its tied embeddings make it predict the token that it has just read
    model.subject.head.layer.weight.mul_(30)
    monkeypatch.setattr(metrics, "PASSAGE", 4)
    passages = doubled_passages(model, torch.tensor([[0, 7, 7, 7, 9, 11], [0, 8, 9, 9, 6, 11]]))
    assert passages.tolist() == [[0, 7, 7, 7, 9, 7, 7, 7, 9], [0, 8, 9, 9, 6, 8, 9, 9, 6]]
    found = induction(gated_batches(model, passages, 1, use_delta=False))
    gated = model(passages, model.importances(passages)).logits.argmax(-1)
    assert found["induction_subject"] == pytest.approx(3 / 6)
    assert found["induction"] == pytest.approx((gated[:, 5:8] == passages[:, 6:]).float().mean().item())


@torch.no_grad()
def test_the_attack_is_the_worst_of_three_seeds():
    model = tiny.vpd(matrices=["1.mlp"], init="random")
    attacks = [metrics.attacked_kl(gated_batches(model, WINDOWS, 6, True), seed)[20] for seed in range(3)]
    assert decomposition_metrics(model, WINDOWS, 6, True)["kl_pgd20"] == max(attacks) > min(attacks)


@pytest.mark.parametrize(
    ("change", "valid", "robust", "words"),
    [
        ({}, True, True, "^Valid and robust.$"),
        ({"kl_importance_masked": 0.51}, False, True, "m = g is 0.51.*Lower kl_budget"),
        ({"kl_stochastic_masked": float("nan")}, False, True, "random masks"),
        ({"kl_single_removal": 0.06}, False, True, "removing one"),
        ({"induction": 0.53}, False, True, "from 80% to 53%"),
        ({"kl_pgd20": 1.6}, True, False, "^Valid, but not robust.*Lower attack_budget"),
        ({"kl_zero_masked": 0.55}, True, True, "Collapsed"),
        ({"l0": 751}, True, True, "Dense.*max_steps"),
        ({"kl_unmasked": 0.7}, True, True, "Unfaithful"),
    ],
)
def test_each_limit_sets_its_flag_and_names_a_setting(change, valid, robust, words):
    found = judge(SOUND | change, "kl")
    assert (found["valid"], found["robust"]) == (valid, robust)
    assert re.search(words, found["verdict"])


@given(st.floats(-40, 40), st.floats(-3, 3), st.booleans())
def test_the_search_ends_just_below_the_point_where_a_condition_fails(point, start, capped):
    limit = start if capped else FARTHEST
    found = furthest(lambda value: value <= point, start, 0.01, limit)
    assert 0 <= max(-FARTHEST, min(point, limit)) - found <= 0.01


def test_steering_follows_the_damage_and_gives_way_to_attacks():
    def scale_after(kl, attacked):
        steering = ByBudget(0.4, 1.0, 100, torch.device("cpu"))
        for step in range(20):
            steering.update({"gated_kl": torch.tensor(kl), "attacked_kl": torch.tensor(attacked)}, step)
        return steering.scale

    assert scale_after(0.2, attacked=0.5) > 1 > scale_after(0.6, attacked=0.5)
    assert scale_after(0.2, attacked=5.0) < 1
    assert ByBudget(0.04, 1.0, 100, torch.device("cpu"), first_scale=0.1).scale == pytest.approx(0.1)


def test_a_run_aims_below_its_budget_and_attacks_only_while_it_can_still_steer(tmp_path, monkeypatch):
    model, attacked = tiny.vpd(matrices=["layers.1.mlp"]), []
    trainer = tiny.trainer(model, tmp_path, max_steps=4, kl_budget=0.4, attack_budget=1.0)
    monkeypatch.setattr("unweave.vpd.training.trainer.ATTACK_EVERY", 2)
    monkeypatch.setattr(Calibration, "kl_allowance", lambda _: 0.4)
    monkeypatch.setattr(
        Objective, "attacked_kl", lambda *_: attacked.append(trainer.state.global_step) or torch.ones(())
    )
    trainer.train()
    assert trainer.steering.kl_budget < 0.38 and attacked == [1]


@pytest.mark.parametrize("steps", [0, 55])
def test_a_run_of_any_length_keeps_to_its_budgets(steps, tmp_path):
    found = []
    for attack_budget in (None, 0.003):
        settings = {"kl_budget": 0.3, "attack_budget": attack_budget, "calibration_tokens": 256, "eval_windows": 32}
        model = tiny.vpd(matrices=["layers.1.mlp"])
        trainer = tiny.trainer(model, tmp_path, max_steps=steps, per_device_eval_batch_size=16, **settings)
        trainer.train()
        trainer.evaluate()
        found.append(model.run.metrics)
    free, guarded = found
    assert 0.15 < free["kl_importance_masked"] / free["kl_zero_masked"] < 0.4
    assert guarded["kl_pgd20"] < 0.005 < free["kl_pgd20"] and guarded["l0"] > free["l0"]


def test_the_default_gate_is_causal():
    model = tiny.vpd()
    tiny.perturb(model.gate.parameters())
    whole, opening = model.importances(WINDOWS), model.importances(WINDOWS[:, :5])
    assert_close({name: g[:, :5] for name, g in whole.items()}, opening, atol=1e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["llama", "phi"])
def test_a_sampled_head_estimates_the_kl(kind):
    subject = tiny.vpd(tiny.subject(kind)).subject
    states = 2 * subject(WINDOWS)
    moved = states + 0.5 * torch.randn_like(states)
    exact = subject.head.divergence(subject.head.target(states), moved).mean()
    heads = [subject.head.sampled(states, WINDOWS, 200) for _ in range(50)]
    estimates = torch.stack([head.divergence(head.target(states), moved).mean() for head in heads])
    sums = torch.stack([head.target(states).lse.exp() for head in heads]).mean(0)
    assert estimates.std() > 0 and float(estimates.mean()) == pytest.approx(float(exact), rel=0.1)
    assert (sums / subject.head.target(states).lse.exp()).mean().item() == pytest.approx(1, rel=0.05)


def test_the_flags_reach_the_card_the_graph_and_the_edit(subject_folder, tmp_path, capsys):
    def run(command):
        main([*command.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    sizes = "--sequence_length 8 --fit_tokens 256 --calibration_tokens 64 --eval_windows 4"
    fitted = run(f"vpd fit --subject {subject_folder} --matrices 1.mlp {sizes} --output_dir {tmp_path}")
    assert fitted["valid"] is fitted["robust"] is True and 0 < fitted["l0"] < fitted["subcomponents"]
    assert fitted["verdict"] in (tmp_path / "README.md").read_text()
    assert set(VPDDecomposition.from_pretrained(tmp_path).gate.state_dict()) == {"slope", "offset"}
    for command in (f"graph {tmp_path} apple --steps 0", f"edit {tmp_path} --remove up_proj:1 --tokens 16"):
        shown = run(f"vpd {command}")
        assert (shown["valid"], shown["robust"], shown["validity"]) == (True, True, fitted["verdict"])
