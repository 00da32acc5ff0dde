import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave.vpd.adversary import PersistentAdversary, pgd
from unweave.vpd.components import DecomposedLinear
from unweave.vpd.masks import Sources, Trial, mask_between, random_subsets, uniform
from unweave.vpd.metrics import decomposition_metrics
from unweave.vpd.muon import MuonAdamW

import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 6), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_the_adversary_finds_a_cancellation_that_random_masks_miss():
    """Subcomponents A and B write +u and −u, and the gate wrongly calls both unimportant."""
    model = tiny.vpd(matrices=["layers.1.mlp.down_proj"], num_subcomponents=2)
    (part,) = model.components.values()
    part.V.copy_(torch.randn(48, 1).expand(48, 2) * 0.1)
    part.U.copy_(torch.randn(32) * torch.tensor([[0.5], [-0.5]]))
    trial = Trial(model, IDS, use_delta=True)
    trial.g = torch.zeros_like(trial.g)
    # With Δ held at 1, the matrix is W + (m_A − m_B)·vu.
    masks = trial.masks
    trial.masks = lambda sources: masks(sources._replace(deltas=torch.ones(2, 6, 1)))

    def kl(sources):
        return float(trial.kl(*trial.masks(sources)))

    corners = {(a, b): kl(Sources(torch.tensor([[[a, b]]]), None)) for a in (0.0, 1.0) for b in (0.0, 1.0)}
    assert corners[0, 0] == pytest.approx(0, abs=1e-6) and corners[1, 1] == pytest.approx(0, abs=1e-6)
    worst = min(corners[1, 0], corners[0, 1])
    random = [kl(Sources.uniform(model, 2, 6)) for _ in range(100)]
    assert sum(random) / 100 < 0.25 * worst and max(random) < 0.7 * worst

    persistent = PersistentAdversary(Sources.uniform(model, 2, 6), betas=(0.5, 0.99))
    persistent.search(trial, steps=30, lr=0.1)
    for found in (pgd([trial], Sources.uniform(model, 2, 6), 20, 0.1), persistent.sources):
        a, b = found.subcomponents.unbind(-1)
        assert ((a - b).abs() == 1).all()
        assert kl(found) > 0.8 * worst


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 20), st.sampled_from(["input", "output"]))
def test_the_exact_start_is_exact(d_in, d_out, spare, side):
    torch.manual_seed(spare)
    part = DecomposedLinear("w", torch.nn.Linear(d_in, d_out), min(d_in, d_out) + spare)
    part.start_exact(side)
    assert_close((part.V @ part.U).T, part.W)
    assert_close(part.V.norm(dim=0), part.U.norm(dim=1))


@given(st.floats(0, 1, width=32), st.floats(0, 1, width=32))
def test_masks_lie_between_the_importance_and_one(g, r):
    assert g <= float(mask_between(torch.tensor(g), torch.tensor(r))) <= 1


def test_sources_are_uniform_and_independent():
    torch.manual_seed(0)
    r = uniform(20_001, 4, device="cpu")
    assert 0 < r.min() < 1e-3 and 1 - 1e-3 < r.max() < 1
    assert_close(r.sort(0).values, torch.linspace(0, 1, 20_001)[:, None].expand(-1, 4), atol=0.015, rtol=0)
    assert_close(r.T.corrcoef(), torch.eye(4), atol=0.03, rtol=0)


def test_subsets_have_every_size_and_treat_matrices_alike():
    subsets = random_subsets(tiny.vpd(), 100, 140).float()
    assert_close(
        subsets.sum(-1).flatten().long().bincount() / 14000, torch.tensor([0] + [1 / 14] * 14), atol=0.01, rtol=0
    )
    assert_close(subsets.mean((0, 1)), torch.full((14,), 7.5 / 14), atol=0.02, rtol=0)


def test_gradients_reach_masks():
    model = tiny.vpd(init="random")
    masks = {name: g.detach().requires_grad_() for name, g in model.importances(IDS).items()}
    deltas = {name: torch.rand(2, 6, requires_grad=True) for name in masks}
    model(IDS, masks, deltas).logits.square().sum().backward()
    assert all(mask.grad.any() for mask in (*masks.values(), *deltas.values()))


def test_matrices_and_sizes_are_chosen_by_pattern():
    model = tiny.vpd(matrices=["layers.1.mlp", "q_proj"], num_subcomponents={"mlp": 50, "down_*": 9})
    sizes = {name.removeprefix("model.layers."): size for name, size in model.sizes.items()}
    assert sizes == {
        "0.self_attn.q_proj": 32,
        "1.self_attn.q_proj": 32,
        "1.mlp.gate_proj": 50,
        "1.mlp.up_proj": 50,
        "1.mlp.down_proj": 9,
    }


def test_bad_names_and_shapes_are_explained():
    with pytest.raises(ValueError, match=r"No matrix matches 'c_fc'.*model\.layers\.\*\.mlp\.up_proj"):
        tiny.vpd(matrices=["c_fc"])
    with pytest.raises(ValueError, match=r"Did you mean 'model\.layers\.0\.mlp\.up_proj'"):
        tiny.vpd()(IDS, {"model.layers.0.mlp.upproj": torch.ones(48)})
    with pytest.raises(ValueError, match=r"shape \(2, 6, 3\), which does not fit \(2, 6, 48\)"):
        tiny.vpd()(IDS, {"model.layers.0.mlp.up_proj": torch.ones(2, 6, 3)})


def test_metrics_match_plain_logits_whatever_the_batch_size():
    model, windows = tiny.vpd(), torch.randint(5, tiny.VOCAB, (5, 6))
    found = decomposition_metrics(model, windows, 2, use_delta=True)
    assert found == pytest.approx(decomposition_metrics(model, windows, 5, use_delta=True), rel=1e-2, abs=1e-5)
    g = model.importances(windows)
    p, q = model(windows).logits.log_softmax(-1), model(windows, g).logits.log_softmax(-1)
    assert found["kl_importance_masked"] == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-4)
    assert found["l0"] == pytest.approx(sum((value > 0).sum().item() for value in g.values()) / 30)
    assert abs(found["kl_unmasked"]) < 1e-5 < found["kl_importance_masked"] < found["kl_pgd20"]


def test_muon_matches_pytorchs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.zeros(shape)) for shape in ((6, 16), (16, 6), (5, 5))]
    theirs = [torch.nn.Parameter(weight.detach().clone()) for weight in ours]
    optimizers = (
        MuonAdamW([{"params": ours, "muon": True}], lr=0.1, weight_decay=0.1),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    tiny.assert_alike(dict(enumerate(ours)), dict(enumerate(theirs)), 0.05)  # theirs iterates in bfloat16
