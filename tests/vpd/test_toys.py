"""Subjects that read vectors, and the recovery of known mechanisms."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from _unweave_launcher import main
from unweave import VPDDecomposition, VPDTrainer, VPDTrainingArguments
from unweave.vpd.toys import models as toy_models
from unweave.vpd.toys import recovery
from unweave.vpd.toys.models import ToyConfig, ToyModel, train_toy
from unweave.vpd.toys.recovery import TOYS, column_match, cross_layer_share, identity_score


def test_tms_5_2_is_recovered(tmp_path, capsys):
    main(["vpd", "toy", "tms-5-2", "--output_dir", str(tmp_path), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["mmcs"] >= 0.999 and found["ml2r"] == pytest.approx(1, abs=0.02) and found["features_recovered"] == 5
    assert found["ml2r_untrained"] < 0.5
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("importances.png", "weights.png"))
    main(["evaluate", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["mse_pgd20"] == pytest.approx(found["mse_pgd20"])


@pytest.mark.parametrize("name", ["tms-40-10-id", "resid-mlp-2"])
def test_the_other_toys_learn_their_features_and_run(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(recovery, "ROWS", 64)
    monkeypatch.setitem(TOYS[name].subject, "width", 200)
    main(["vpd", "toy", name, "--output_dir", str(tmp_path), "--max_steps", "2", "--eval_windows", "8", "--json"])
    found, toy = json.loads(capsys.readouterr().out), ToyModel.from_pretrained(tmp_path / "subject")
    assert toy.features_learned() == found["features"] > found["features_recovered"]
    assert len(found["matrices"]) == (3 if toy.is_tms else 4) and torch.equal(toy.embed.weight, toy.unembed.weight.T)


def test_a_toy_that_drops_a_feature_is_not_used(monkeypatch):
    monkeypatch.setattr(toy_models, "ATTEMPTS", 1)
    with pytest.raises(ValueError, match="never learned all of its 5 features"):
        train_toy(ToyConfig(hidden=1), seed=0)


@given(st.integers(2, 9), st.floats(0.1, 3), st.integers(0, 99))
def test_the_true_mechanisms_score_1_in_any_order_and_scale(features, gauge, seed):
    generator = torch.Generator().manual_seed(seed)
    W, order = torch.randn(8, features, generator=generator), torch.randperm(features, generator=generator)
    reads, writes = torch.eye(features)[:, order], W.T[order]
    assert column_match(W, gauge * reads, writes / gauge) == pytest.approx((1, 1))
    assert column_match(W, reads, gauge * writes) == pytest.approx((1, gauge))
    assert identity_score(reads) == {"features_recovered": features, "identity_errors": 0}
    shared = reads.clone()
    shared[0] += reads[1]
    assert identity_score(shared) == {"features_recovered": features - 2, "identity_errors": 1}


def test_a_cross_layer_group_counts_only_if_it_is_one_features_alone():
    owners = {"a": [0, 1, 2, 3], "b": [3, 2, 1, 0]}
    groups = [[("a", 0), ("b", 3), ("out", 9)], [("a", 1)], [("b", 2)], [("a", 2), ("b", 1), ("a", 3), ("b", 0)]]
    assert cross_layer_share(groups, owners) == 0.25


@pytest.mark.parametrize("gate", ["guided", "mlp"])
def test_any_module_on_vectors_is_decomposed(gate, tmp_path):
    torch.manual_seed(0)
    subject, x = nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 4)), torch.randn(400, 6)
    model = VPDDecomposition.from_subject(subject, gate=gate, gate_width=8)
    args = VPDTrainingArguments(
        tmp_path,
        max_steps=40,
        importance_weight=1e-5,
        frequency_weight=0,
        eval_pgd_steps=20,
        learning_rate=0.02,
        save_strategy="no",
    )
    trainer = VPDTrainer(model, args, x)
    trainer.train()
    found = trainer.evaluate()
    assert found["eval_mse_importance_masked"] < found["eval_mse_zero_masked"] / 2
    assert 0 < found["eval_l0"] < found["eval_subcomponents"] / 2

    g = model.importances(x[:5])
    assert g["0"].shape == (5, 14)
    assert_close(model.importances(x[:1])["0"], g["0"][:1])
    assert_close(model(x[:5], {name: torch.ones(size) for name, size in model.sizes.items()}).logits, subject(x[:5]))
    model.save_pretrained(tmp_path)
    assert_close(VPDDecomposition.from_pretrained(tmp_path, subject=subject)(x[:5], g).logits, model(x[:5], g).logits)
    for data, message in (
        (None, "Give the trainer a tensor"),
        (x[:, :5], "Expected finite vectors"),
        (["a"], "vectors"),
    ):
        with pytest.raises(ValueError, match=message):
            VPDTrainer(model, args, data)
