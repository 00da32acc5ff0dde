"""The trainers: logs, evaluation, resume, accumulation, and the fast path against the plain one."""

import inspect
import re

import pytest
import torch
import transformers
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import unweave
from unweave.cli.training import loading_options
from unweave.core.fast.compiling import has_compiler
from unweave.core.training.adapted import AdaptedTrainer

import tiny

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def eventful(model):
    """Settings under which every piece of state matters within six steps."""
    is_pcd = isinstance(model, unweave.PCDForConditionalExplanation)
    return (
        {"dead_after_tokens": 20, "revival_weight": 0.1} if is_pcd else {"delta_warmup_steps": 2, "delta_weight": 1.0}
    )


def test_the_documented_call_trains(subject_folder, tmp_path):
    pcd = unweave.PCDForConditionalExplanation.from_subject(subject_folder, read_layer=2)
    args = unweave.PCDTrainingArguments(output_dir=tmp_path, logging_steps=1, num_train_epochs=3)
    trainer = unweave.PCDTrainer(model=pcd, args=args, train_dataset=tiny.texts(100, 200))
    trainer.train()
    losses = [entry["suffix_loss"] for entry in trainer.state.log_history if "suffix_loss" in entry]
    assert len(losses) == -(-3 * len(trainer.corpus.train_windows) // 16)
    assert losses[-1] < losses[0] - 0.2


@pytest.mark.parametrize(
    "fast", [{}, {"bf16": True, "activation_checkpointing": True, "gradient_accumulation_steps": 2}]
)
def test_resuming_is_exact_and_evaluation_changes_nothing(make, fast, tmp_path):
    def build():
        return make(**{"lora_dropout": 0.1} if make is tiny.pcd else {})

    whole = build()
    settings = eventful(whole) | fast | {"max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    evaluated = tiny.trainer(whole, tmp_path, **settings, eval_strategy="steps", eval_steps=1)
    evaluated.train()
    assert sum("eval_windows" in entry for entry in evaluated.state.log_history) == 6
    (tmp_path / "checkpoint-6" / "trainer_state.json").write_text('{"glob')  # killed while saving
    resumed = tiny.trainer(build(), tmp_path, **settings)
    resumed.train(resume_from_checkpoint=True)
    assert_close(resumed.model.own_weights(), whole.own_weights(), rtol=0, atol=0)

    with pytest.raises(ValueError, match=r"learning_rate was .* and is now 0.5"):
        tiny.trainer(build(), tmp_path, **settings, learning_rate=0.5).train(resume_from_checkpoint=True)


def test_a_stream_trains_and_resumes(make, tmp_path):
    import datasets

    stream = datasets.Dataset.from_dict({"text": tiny.texts()}).to_iterable_dataset()
    whole, resumed, settings = make(), make(), {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    tiny.trainer(whole, tmp_path, stream, **settings).train()
    tiny.trainer(resumed, tmp_path, stream, **settings).train(tmp_path / "checkpoint-2")
    assert_close(resumed.own_weights(), whole.own_weights(), rtol=0, atol=0)


def test_the_best_checkpoint_is_loaded_at_the_end(subject_folder, tmp_path):
    steps = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "suffix_loss", "greater_is_better": True}
    trainer = tiny.trainer(tiny.pcd(subject_folder), tmp_path, **steps | best, learning_rate=0.01)
    trainer.train()
    assert trainer.state.best_global_step < 3
    assert trainer.evaluate()["eval_suffix_loss"] == pytest.approx(trainer.state.best_metric)
    alone = transformers.AutoModel.from_pretrained(trainer.state.best_model_checkpoint)
    assert alone.explain("apple").concepts == trainer.model.explain("apple").concepts


def test_accumulation_gives_the_gradients_of_one_batch(make, tmp_path):
    """With the default recipe, and all of its randomness."""
    settings = {"shared_share": 0.7, "frequency_weight": 1e-3} if make is tiny.vpd else eventful(make())
    whole = tiny.gradients(make(), tmp_path, per_device_train_batch_size=8, **settings)
    parts = tiny.gradients(make(), tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=4, **settings)
    for found, expected in zip(parts, whole, strict=True):
        tiny.assert_alike(found, expected, 2e-2)


def test_transformers_still_calls_every_private_method_that_is_overridden():
    overridden = {name for name in vars(AdaptedTrainer) if re.match(r"_[a-z]", name)}
    source = inspect.getsource(transformers.Trainer)
    assert len(overridden) > 5 and [name for name in overridden if f"self.{name}(" not in source] == []
    for own in {*unweave.PCDTrainer.__mro__, *unweave.VPDTrainer.__mro__} - {*AdaptedTrainer.__mro__}:
        assert [name for name in vars(own) if re.match(r"_[a-z]", name) and hasattr(transformers.Trainer, name)] == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("fast", "tolerance"),
    [
        ({"activation_checkpointing": True}, 1e-6),
        ({"gradient_checkpointing": True}, 1e-6),
        ({"bf16": True}, 0.1),
        pytest.param(
            {"torch_compile": True, "activation_checkpointing": True},
            1e-3,
            marks=pytest.mark.skipif(not has_compiler(), reason="no C++ compiler"),
        ),
    ],
    ids=["checkpointing", "transformers-name", "bf16", "compiled"],
)
def test_the_fast_path_gives_the_plain_gradients(make, fast, tolerance, device, tmp_path):
    runs = []
    for settings in ({"bf16": False}, {"bf16": False} | fast):
        # With every concept active, rounding can't change which ones are chosen.
        model = (
            make(k=64, lora_alpha=1)
            if make is tiny.pcd
            else make(matrices=["mlp.down_proj"], init="random", gate="mlp", gate_width=2)
        )
        settings |= {"use_cpu": device == "cpu", "max_steps": 2, "gradient_accumulation_steps": 2, "learning_rate": 0.0}
        runs.append(tiny.gradients(model, tmp_path, **settings | eventful(model), eval_strategy="steps", eval_steps=1))
        assert all(weight.dtype == torch.float32 for weight in model.parameters())
        assert not any("forward" in vars(module) for module in model.subject.modules())
    for found, expected in zip(*runs, strict=True):
        tiny.assert_alike(found, expected, tolerance)


def test_checkpointing_keeps_fewer_activations(make, tmp_path):
    kept, config, settings = [], {}, {}
    if make is tiny.vpd:  # leave out what comes before the first step
        config, settings = {"init": "exact", "gate": "hybrid"}, {"kl_budget": None, "size_weight": 0.0}
    for checkpointing in (False, True):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            tiny.trainer(
                make(**config), tmp_path, max_steps=1, activation_checkpointing=checkpointing, **settings
            ).train()
        kept.append(sum(sizes))
    assert kept[1] < 0.7 * kept[0]


def test_without_a_compiler_a_long_run_is_not_compiled(make, tmp_path, monkeypatch):
    assert tiny.trainer(make(), tmp_path)._choose_fast_path().backend is None
    long_run = tiny.trainer(make(), tmp_path, max_steps=10**9, use_cpu=True)
    assert long_run._choose_fast_path().backend == ("inductor" if has_compiler() else None)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert long_run._choose_fast_path().backend is None


def test_a_step_never_waits_for_the_device(make, tmp_path):
    """These operations copy a value to the host, or have an output whose shape depends on one."""
    waits = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "is_nonzero", "aten.equal")

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **kwargs or {})

    seen, trainer = [], tiny.trainer(make(), tmp_path)
    step = trainer.training_step

    def watched(*args, **kwargs):
        with Watch():
            return step(*args, **kwargs)

    trainer.training_step = watched
    trainer.train()
    assert seen and not [name for name in seen if any(wait in name for wait in waits)]


def test_a_loss_that_is_not_finite_stops_the_run(make, tmp_path):
    model = make()
    [*model.own_weights().values()][-2].data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="is not finite"):
        tiny.trainer(model, tmp_path, logging_steps=1).train()


def test_running_out_of_memory_says_what_to_change(make, tmp_path):
    trainer = tiny.trainer(make(), tmp_path)
    trainer.losses = lambda batch, part: torch.empty(2**58)
    with pytest.raises(torch.OutOfMemoryError, match=r"per_device_train_batch_size=4.*activation_checkpointing"):
        trainer.train()


def test_a_4_bit_subject_trains_and_its_checkpoint_opens_unquantised(tmp_path):
    pytest.importorskip("bitsandbytes")
    tiny.subject(hidden_size=64, intermediate_size=128).save_pretrained(tmp_path / "subject")
    options = loading_options({"load_in_4bit": True})
    model = unweave.PCDForConditionalExplanation.from_subject(tmp_path / "subject", tiny.tokenizer(), **options)
    packed = {weight.data_ptr() for weight in model.parameters() if weight.dtype == torch.uint8}
    assert len(packed) == 14  # one copy serves the subject and the decoder
    steps = tiny.gradients(model, tmp_path, activation_checkpointing=True, bf16=True)
    assert all(gradient.any() for gradient in steps[-1].values())
    assert model.explain("apple", "Which?", ["a", "b"]).answer in ("a", "b")
    model.save_pretrained(tmp_path / "saved")
    loaded = type(model).from_pretrained(tmp_path / "saved")
    assert_close(loaded.own_weights(), model.own_weights(), rtol=0, atol=0, check_device=False)
    with pytest.raises(ValueError, match="quantised"):
        unweave.VPDDecomposition.from_subject(tmp_path / "subject", **options)
