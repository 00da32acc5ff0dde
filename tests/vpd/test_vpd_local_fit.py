"""Splitting fused matrices, measuring a matrix's geometry, and the local fit."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave import VPDDecomposition
from unweave.vpd.layers.components import DecomposedLinear
from unweave.vpd.training import geometry
from unweave.vpd.training.geometry import Geometry, geometries
from unweave.vpd.training.local_fit import fit_locally
from unweave.vpd.training.objective import with_repeats

import families
import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 6), generator=torch.Generator().manual_seed(0))
ROWS = torch.arange(96)


@pytest.mark.parametrize(
    ("kind", "more", "expected"),
    [
        ("gpt2", {}, ROWS.chunk(3)),
        ("gpt_neox", {}, ROWS.view(4, 3, 8).transpose(0, 1).flatten(1)),  # head by head
        ("phi3", tiny.GATED, ROWS[:64].split([32, 16, 16])),  # grouped keys, beside a fused MLP
        ("falcon", {}, ROWS[:48].split([32, 8, 8])),  # its attention is its own code
        ("llama", {}, []),
    ],
)
def test_fused_queries_keys_and_values_are_found(kind, more, expected):
    subject = tiny.subject(kind, **more)
    model = tiny.vpd(subject)
    assert [rows.tolist() for _, rows in model.pieces.values()] == 2 * [rows.tolist() for rows in expected]
    assert [name[-2:] for name in model.pieces] == [".q", ".k", ".v"][: len(expected)] * 2
    assert_close(model(IDS).logits, subject(IDS).logits)
    assert not tiny.vpd(subject, split_attention=False).pieces


def test_one_piece_can_be_decomposed_alone_and_saved(tmp_path):
    subject = tiny.subject("gpt2")
    model = tiny.vpd(subject, matrices=["h.1.*.k"])
    model.save_pretrained(tmp_path)
    loaded = VPDDecomposition.from_pretrained(tmp_path, subject=subject)
    assert list(loaded.sizes) == ["transformer.h.1.attn.c_attn.k"]
    assert_close(*loaded.weights().values(), subject.transformer.h[1].attn.c_attn.weight.T[32:64])
    assert_close(loaded(IDS, loaded.importances(IDS)).logits, model(IDS, model.importances(IDS)).logits)


def test_a_layer_that_sees_flattened_tokens_is_decomposed(tmp_path):
    subject = families.subject("llama4_text")
    model = tiny.vpd(subject)
    trainer = tiny.trainer(model, tmp_path)
    trainer.train()
    assert any("shared_expert" in name for name in model.sizes)
    assert abs(trainer.evaluate()["eval_kl_unmasked"]) < 1e-4


def random_problem(d_in, d_out, size, offset):
    torch.manual_seed(size)
    x = torch.randn(4000, d_in) @ (torch.eye(d_in) + 0.3 * torch.randn(d_in, d_in)) + offset
    slopes = torch.randn(400, d_out) * (0.5 + torch.rand(d_out))
    part = DecomposedLinear("w", torch.nn.Linear(d_in, d_out), size)
    return part, x, Geometry(x.mean(0), x.T @ x / len(x), slopes.T @ slopes / len(slopes))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 12), st.sampled_from([0.0, 5.0]))
def test_the_local_fit_is_exact(d_in, d_out, spare, offset):
    part, _, measured = random_problem(d_in, d_out, min(d_in, d_out) + spare, offset)
    sizes = fit_locally(part, part.W, measured)
    assert_close((part.V @ part.U).T, part.W, atol=1e-4, rtol=0)
    assert sizes.isfinite().all() and (sizes > 0).all()


@torch.no_grad()
def test_the_first_subcomponent_carries_the_mean_and_no_two_others_cancel():
    part, x, measured = random_problem(12, 6, 7, offset=5.0)
    sizes = fit_locally(part, part.W, measured)
    a = x @ part.V
    assert_close(a[:, 0].mean() * part.U[0], x.mean(0) @ part.W.T)
    assert a[:, 1:].mean(0).abs().max() < 1e-4
    costs = (a[:, 1:].T @ a[:, 1:] / len(a)) * (part.U[1:] @ measured.fisher @ part.U[1:].T)
    assert (costs - costs.diag().diag()).abs().sum() < 0.01 * costs.trace()
    assert_close((a[:, 1:] * sizes[1:]).square().mean(0), costs.diag(), rtol=0.1, atol=0)


@torch.no_grad()
def test_the_fisher_matrix_predicts_the_kl_of_a_change():
    model, windows = tiny.vpd(matrices=["1.mlp.down_proj"]), torch.randint(5, tiny.VOCAB, (64, 32))
    ((name, measured),) = geometries(model, windows.split(16))
    change, head = 0.03 * torch.randn(32), model.subject.head
    target = head.target(model.masked(windows))
    with model.components[name].register_forward_hook(lambda module, x, y: y + change):
        kl = head.divergence(target, model.masked(windows)).mean()
    assert float(kl) == pytest.approx(float(change @ measured.fisher @ change / 2), rel=0.15)


def test_matrices_can_be_measured_in_groups(monkeypatch):
    model = tiny.vpd()
    together = dict(geometries(model, [IDS, IDS.flip(1)]))
    monkeypatch.setattr(geometry, "GROUP_BYTES", 30_000)
    assert len(geometry._groups(model)) > 3
    assert_close(dict(geometries(model, [IDS, IDS.flip(1)])), together)


def test_a_sink_does_not_move_the_mean():
    x, totals = torch.randn(500, 4) + 2, {}
    geometry._add(totals, "w", torch.cat([x, torch.full((1, 4), 1e4)]), torch.ones(501, 1), 1.0)
    assert_close(totals["w"].mean, x.mean(0))


@given(st.integers(8, 70), st.integers(0, 2))
def test_a_share_of_the_rows_repeat_their_opening(length, header):
    ids = torch.randint(10**6, (400, header + length), generator=torch.Generator().manual_seed(length))
    repeated = with_repeats(ids, header, 0.25)
    changed = (repeated != ids).any(1)
    assert 0.17 < changed.float().mean() < 0.33
    assert torch.equal(with_repeats(ids[:7], header, 0.25), repeated[:7])
    assert torch.equal(repeated[:, : header + length // 4], ids[:, : header + length // 4])
    for row in repeated[changed, header:].tolist():
        period = row.index(row[0], 1)
        assert row[period:] == row[:-period] and period <= 5 * length / 8
