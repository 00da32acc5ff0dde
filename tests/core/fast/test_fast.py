"""Static steps, half precision and fast products, each against the plain way."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from unweave.core.fast import products
from unweave.core.fast.static import TracedStep

import tiny

MIXED = {"window_share": 0.5, "tasks": {"hint": 1, "negation": 1, "repeat": 1}, "dead_after_tokens": 20}
RUNS = {
    "pcd with questions": (tiny.pcd, {"lora_modules": ["down_proj"]}, MIXED),
    "vpd": (
        tiny.vpd,
        {},
        {
            "shared_share": 0.5,
            "frequency_weight": 1e-3,
            "gradient_accumulation_steps": 2,
            "head_samples": 64,
            "muon": False,
        },
    ),
    "vpd-paper": (tiny.vpd, *tiny.recipe("vpd-paper")),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_replayed_step_trains_as_python_does(name, tmp_path):
    """Tracing fails at a host sync, and a schedule that it froze would part the two runs."""
    make, config, settings = RUNS[name]
    config = config | ({"matrices": ["1.mlp"]} if make is tiny.vpd else {})
    gradients, calls = [], []
    for static in (False, True):
        record = tiny.Gradients()
        trainer = tiny.trainer(
            make(**config), tmp_path, None, [record], **settings, max_steps=5, optim="sgd", static_step=static
        )
        losses, calls = trainer.losses, []
        trainer.losses = lambda *given, losses=losses, calls=calls: calls.append(1) or losses(*given)
        trainer.train()
        gradients.append(record.steps[-1])
    assert len(calls) == 2 * trainer.args.gradient_accumulation_steps  # one shape, so one trace
    tiny.assert_alike(*gradients, 1e-3)


def test_make_gpu_runs_at_tiny_sizes_without_what_a_gpu_machine_lacks(tmp_path):
    """Its `captured` parts compile each step as one graph, which fails at a graph break."""
    script = "import runpy, sys; sys.modules.update(datasets=None, evaluate=None, gradio=None); "
    script += "sys.argv.pop(0); sys.path.insert(0, 'benchmarks'); runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", script, "benchmarks/gpu.py", "--tiny", "--output", tmp_path / "gpu.json"]
    subprocess.run(command, check=True, cwd=tiny.ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    parts = json.loads((tmp_path / "gpu.json").read_text())["parts"]
    assert [part for part in parts.values() if "error" in part] == [] and parts["tiny-vpd/captured"]["tokens_per_s"] > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrowing_a_model_narrows_its_subject_and_it_still_trains(make, dtype, tmp_path):
    model = make()
    before = {name: weight.detach().clone() for name, weight in model.own_weights().items()}
    model = model.half() if dtype == torch.float16 else model.to(dtype)
    assert {weight.dtype for weight in model.subject.parameters()} == {dtype}
    assert_close(model.own_weights(), before, rtol=0, atol=0)
    ids = torch.tensor([[0, 300, 310]])
    assert model(ids, *([model.importances(ids)] if make is tiny.vpd else [])).logits.isfinite().all()
    assert all(slope.isfinite().all() for slope in tiny.gradients(model, tmp_path, max_steps=1)[0].values())


def test_enabling_checkpointing_on_the_model_keeps_fewer_activations(make):
    model, ids, kept, slopes = make(), torch.arange(5, 45).view(2, 20), [], []
    for switch in (model.gradient_checkpointing_enable, model.gradient_checkpointing_disable):
        switch(), model.zero_grad(), kept.append([])
        inputs = {"masks": model.importances(ids)} if make is tiny.vpd else {"labels": ids}
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept[-1].append(t.numel()) or t, lambda t: t):
            logits = model(ids, **inputs).logits
        logits.square().sum().backward()
        slopes.append({name: w.grad for name, w in model.own_weights().items() if w.grad is not None})
    assert sum(kept[0]) < 0.7 * sum(kept[1])
    tiny.assert_alike(*slopes)


def test_a_traced_step_holds_no_product_that_the_compiler_lacks(onednn):
    weight = torch.randn(300, 256)
    step = TracedStep(lambda x, part: {"y": products.linear(x, weight)}, [], None, None)
    with torch.no_grad():
        outputs = [step(x, 0)["y"] for x in torch.ones(3, 2, 256)]
    assert "mkldnn" not in next(iter(step.replays.values())).__wrapped__.code
    assert_close(outputs[2], outputs[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "apply",
    [
        torch.nn.functional.linear,
        lambda x, weight, bias: x[0] @ weight.T + bias,
        lambda x, weight, bias: x @ torch.stack([weight.T, -weight.T]) + bias,
        lambda x, weight, bias: torch.addmm(bias, x[0], weight.T),
        lambda x, weight, bias: torch.addmm(bias.expand(5, -1), x[0], weight.T, beta=2),
    ],
)
def test_fast_products_give_the_plain_values_and_gradients(apply, onednn):
    inputs, results = [torch.randn(shape, requires_grad=True) for shape in ((2, 5, 256), (300, 256), (300,))], []
    for mode in (products.FastProducts(), contextlib.nullcontext()):
        with mode:
            y = apply(*inputs)
        results.append(dict(enumerate([y, *torch.autograd.grad(y.square().sum(), inputs)])))
    tiny.assert_alike(*results, 1e-5)


@pytest.fixture
def onednn(monkeypatch):
    monkeypatch.setattr(products, "USES_ONEDNN", products.HAS_ONEDNN)


def test_fast_products_are_products_and_keep_gradients(onednn):
    layer, x = torch.nn.Linear(256, 300), torch.randn(2, 5, 256)
    expected = layer(x)
    with products.FastProducts():
        assert layer(x).requires_grad
        with torch.no_grad():
            assert_close(layer(x), expected)
            assert_close(products.linear(expected, layer.weight.T), expected @ layer.weight)
