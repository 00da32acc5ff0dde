import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave.core.fast.path import measuring
from unweave.core.tables import flatten
from unweave.vpd.adversary import PersistentAdversary, pgd
from unweave.vpd.evaluation.metrics import decomposition_metrics
from unweave.vpd.layers.components import DecomposedLinear
from unweave.vpd.masks import GatedBatch, Sources, mask_between, random_subsets, uniform
from unweave.vpd.training.exactness import ExactFactors
from unweave.vpd.training.muon import MuonAdamW

import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 6), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_the_adversary_finds_a_cancellation_that_random_masks_miss():
    """Subcomponents A and B write +u and −u, and the gate wrongly calls both unimportant."""
    model = tiny.vpd(matrices=["layers.1.mlp.down_proj"], num_subcomponents=2)
    (part,) = model.components.values()
    part.V.copy_(torch.randn(48, 1).expand(48, 2) * 0.1)
    part.U.copy_(torch.randn(32) * torch.tensor([[0.5], [-0.5]]))
    batch = GatedBatch(model, IDS, use_delta=True)
    batch.g = torch.zeros_like(batch.g)
    # With Δ held at 1, the matrix is W + (m_A − m_B)·vu.
    masks = batch.masks
    batch.masks = lambda sources: masks(sources._replace(deltas=torch.ones(2, 6, 1)))

    def kl(sources):
        return float(batch.kl(*batch.masks(sources)))

    corners = {(a, b): kl(Sources(torch.tensor([[[a, b]]]), None)) for a in (0.0, 1.0) for b in (0.0, 1.0)}
    assert corners[0, 0] == pytest.approx(0, abs=1e-6) and corners[1, 1] == pytest.approx(0, abs=1e-6)
    worst = min(corners[1, 0], corners[0, 1])
    random = [kl(Sources.uniform(model, 2, 6)) for _ in range(100)]
    assert sum(random) / 100 < 0.25 * worst and max(random) < 0.7 * worst

    persistent = PersistentAdversary(Sources.uniform(model, 2, 6), (0.5, 0.99), shared=0, batch_size=2)
    persistent.search(batch, part=0, steps=30, lr=torch.tensor(0.1))
    for found in (pgd([batch], Sources.uniform(model, 2, 6), 20, 0.1), persistent.sources):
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
    r = uniform(20_001, 4, device=torch.device("cpu"))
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
        "0.self_attn.q_proj": 40,
        "1.self_attn.q_proj": 40,
        "1.mlp.gate_proj": 50,
        "1.mlp.up_proj": 50,
        "1.mlp.down_proj": 9,
    }
    assert list(tiny.vpd(matrices=["1.mlp", "1.*.k_proj"], num_subcomponents="neurons").sizes.values()) == [
        16,
        48,
        48,
        48,
    ]


def test_bad_names_and_shapes_are_explained():
    with pytest.raises(ValueError, match=r"No matrix matches 'c_fc'.*model\.layers\.\*\.mlp\.up_proj"):
        tiny.vpd(matrices=["c_fc"])
    with pytest.raises(ValueError, match=r"Did you mean 'model\.layers\.0\.mlp\.up_proj'"):
        tiny.vpd()(IDS, {"model.layers.0.mlp.upproj": torch.ones(48)})
    with pytest.raises(ValueError, match=r"shape \(2, 6, 3\), which does not fit \(2, 6, 40\)"):
        tiny.vpd()(IDS, {"model.layers.0.mlp.up_proj": torch.ones(2, 6, 3)})


def test_metrics_match_plain_logits_whatever_the_batch_size():
    model, windows = tiny.vpd(), torch.randint(5, tiny.VOCAB, (5, 6))
    found = decomposition_metrics(model, windows, 2, use_delta=True)
    longer = decomposition_metrics(model, windows, 5, use_delta=True, pgd_steps=40)
    assert flatten(found) | {"kl_pgd40": longer["kl_pgd40"]} == pytest.approx(flatten(longer), rel=1e-2, abs=1e-5)
    g = model.importances(windows)
    p, q = model(windows).logits.log_softmax(-1), model(windows, g).logits.log_softmax(-1)
    assert found["kl_importance_masked"] == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-4)
    assert found["l0"] == pytest.approx(sum((value > 0).sum().item() for value in g.values()) / 30)
    for name, logits in (("subject", p), ("rounded_masked", model(windows, {k: v > 0 for k, v in g.items()}).logits)):
        expected = torch.nn.functional.cross_entropy(logits[:, :-1].mT, windows[:, 1:]).item()
        assert found[f"ce_{name}"] == pytest.approx(expected, rel=1e-4)
    assert [row["alive"] for row in found["matrices"].values()] == [(v.mean((0, 1)) > 1e-6).sum() for v in g.values()]
    assert abs(found["kl_unmasked"]) < 1e-5 < found["kl_importance_masked"] < found["kl_pgd20"]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_masked_passes_skip_the_blocks_before_the_first_mask(kind):
    model, calls = tiny.vpd(tiny.subject(kind), matrices=["1.mlp"]), []
    model.masked.blocks[0].mlp.register_forward_hook(lambda *args: calls.append(1))
    batch = GatedBatch(model, IDS, use_delta=False)
    states = [batch.states(model.split(batch.g), {}) for _ in range(2)]
    assert len(calls) == 1
    assert_close(states, 2 * [model.masked_pass(IDS, model.split(batch.g), {}, model.factors())])
    assert len(calls) == 2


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


def test_wide_factors_take_smaller_steps_for_their_size():
    weights = [torch.nn.Parameter(size * torch.randn(side, side + 8)) for size, side in ((1, 64), (50, 128), (1, 640))]
    before = [weight.detach().clone() for weight in weights]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    MuonAdamW([{"params": weights, "muon": True}], relative=weights, lr=0.01, weight_decay=0).step()
    narrow, large, wide = (
        (new - old).norm().item() / old.norm().item() for new, old in zip(weights, before, strict=True)
    )
    assert abs(large / narrow - 1) < 0.1 and wide < narrow / 10


@given(st.integers(1, 9), st.integers(1, 9), st.integers(3, 20))
def test_restoring_leaves_vu_equal_to_w(d_in, d_out, spare):
    torch.manual_seed(spare)
    part = DecomposedLinear("w", torch.nn.Linear(d_in, d_out), min(d_in, d_out) + spare)
    ExactFactors([part], [part.W]).restore()
    assert_close((part.V @ part.U).T, part.W, atol=1e-4, rtol=0)


def test_default_training_keeps_delta_at_0_where_c_allows(tmp_path):
    model = tiny.vpd(matrices=["mlp"], num_subcomponents={"gate_proj": 8})
    trainer = tiny.trainer(model, tmp_path, max_steps=10, learning_rate=0.02, logging_steps=10)
    trainer.train()
    assert "relative_delta_loss" in trainer.state.log_history[0]
    assert all((delta.abs().max() < 1e-4) == ("gate_proj" not in name) for name, delta in model.deltas().items())


@pytest.mark.parametrize("target", [4, 25])
def test_a_run_ends_near_the_l0_that_was_asked_for(target, tmp_path):
    settings = {
        "max_steps": 100,
        "calibration_tokens": 512,
        "learning_rate": 0.01,
        "per_device_train_batch_size": 16,
        "eval_windows": 32,
    }
    trainer = tiny.trainer(tiny.vpd(matrices=["layers.1.mlp"]), tmp_path, target_l0=target, **settings)
    trainer.train()
    assert trainer.evaluate()["eval_l0"] == pytest.approx(target, rel=0.2)


def test_bfloat16_keeps_attention_with_huge_biases_accurate():
    subject = tiny.subject("gpt_neox")
    for block in subject.gpt_neox.layers:
        block.attention.query_key_value.bias.data.view(4, 3, 8)[:, :2, 2:] += 30  # what rotary leaves alone
        block.attention.query_key_value.weight.data.view(4, 3, 8, -1)[:, 1, 2:] *= 0.01
    model = tiny.vpd(subject)
    expected, ones = model.subject(IDS), {name: torch.ones(2, 6, size) for name, size in model.sizes.items()}
    with measuring(model.networks(), bf16=True):
        passes = model.clean_pass(IDS)[0], model.masked_pass(IDS, ones, {}, model.factors())
    with torch.autocast("cpu", torch.bfloat16):
        naive = model.subject(IDS)
    assert max((found - expected).norm() for found in passes) < 0.2 * (naive - expected).norm()
