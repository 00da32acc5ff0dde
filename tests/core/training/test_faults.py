"""Faults that are known from similar tools, where no other file rules them out."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from _unweave_launcher import main
from unweave.core import retry
from unweave.pcd.data import collate, read_example

import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 9), generator=torch.Generator().manual_seed(0))


def test_huge_activations_at_the_bos_token_change_no_statistic_or_counter(tmp_path):
    found = []
    for factor in (1, 1000):
        model = tiny.pcd(read_layer=2, template=None)
        with model.subject.editing(2, lambda h, factor=factor: torch.cat([factor * h[:, :1], h[:, 1:]], 1)):
            trainer = tiny.trainer(model, tmp_path, prefix_length=0, encoder_warmup_tokens=200)
            trainer.train()
            trainer.evaluate()
        found.append((model.own_weights(), model.run.metrics))
    assert_close(*found)


@pytest.mark.parametrize(("kind", "output"), [("llama", torch.Tensor), ("bloom", tuple)])
def test_blocks_may_return_a_tensor_or_a_tuple(kind, output):
    subject, seen = tiny.subject(kind), []
    model = tiny.pcd(subject)
    subject.get_submodule(model.subject.blocks_name)[-1].register_forward_hook(lambda *call: seen.append(call[-1]))
    states = subject(IDS, output_hidden_states=True).hidden_states
    assert isinstance(seen[0], output)
    assert_close(model.subject.residual(1, IDS), states[1])
    assert_close(model.subject.residual(2, IDS), seen[0][0] if output is tuple else seen[0])


@pytest.mark.parametrize("template", [tiny.CHAT, None])
def test_the_subject_and_the_decoder_each_get_one_bos(template):
    model = tiny.pcd(template=template)
    example = read_example(model.chat, "apple river")._replace(prompt=model.chat.encode(["Why?"])[0], answer=[7])
    decoded = collate([example], model.start_id)["decoder_input_ids"][0].tolist()
    del decoded[1 : 1 + len(example.span)]  # the placeholders are written over
    assert list(example.input_ids).count(0) == decoded.count(0) == model.header.count(0) == 1


def test_a_pass_that_raises_leaves_nothing_behind(make):
    model = make()
    twin, flags = model.networks()[-1], [weight.requires_grad for weight in model.parameters()]
    before = model.subject(IDS), twin(IDS)
    with pytest.raises(ZeroDivisionError), twin.editing(0, lambda h: 2 * h), twin.editing(1, lambda h: 1 / 0):
        model(IDS, model.importances(IDS)) if make is tiny.vpd else model.explain("apple")
    assert flags == [weight.requires_grad for weight in model.parameters()]
    assert_close((model.subject(IDS), twin(IDS)), before, rtol=0, atol=0)


def test_a_tied_bfloat16_subject_checkpoints_and_reloads_tied(make, tmp_path):
    tiny.subject("qwen2").to(torch.bfloat16).save_pretrained(tmp_path / "subject")
    model = make(tmp_path / "subject", dtype="bfloat16")
    settings = {"kl_budget": None} if make is tiny.vpd else {}  # or the threshold moves after the last checkpoint
    tiny.trainer(model, tmp_path, save_strategy="steps", save_steps=3, **settings).train()
    loaded = type(model).from_pretrained(tmp_path / "checkpoint-3", tokenizer=tiny.tokenizer())
    net = loaded.subject.net
    assert net.get_input_embeddings().weight is net.get_output_embeddings().weight and net.dtype == torch.bfloat16
    use = (
        (lambda m: m.explain("apple", max_new_tokens=3))
        if make is tiny.pcd
        else lambda m: m(IDS, m.importances(IDS)).logits.tolist()
    )
    assert use(loaded) == use(model)


def test_a_stream_that_drops_is_read_on_from_the_same_place(make, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)

    class Stream:
        def __init__(self, drops):
            self.drops = drops

        def __iter__(self):
            for index, text in enumerate(tiny.texts(600, 20)):
                if self.drops[:1] == [index]:
                    raise ConnectionResetError(self.drops.pop(0))
                yield {"text": text}

    whole, broken, drops = make(), make(), [0, 300, 40, 590]
    tiny.trainer(whole, tmp_path, Stream([])).train()
    tiny.trainer(broken, tmp_path, Stream(drops)).train()
    assert not drops
    assert_close(broken.own_weights(), whole.own_weights(), rtol=0, atol=0)
    with pytest.raises(ConnectionError, match="Gave up after 8 attempts"):
        tiny.trainer(make(), tmp_path, Stream([5] * 99)).train()


def test_a_run_does_not_resume_on_other_text(make, tmp_path):
    tiny.trainer(make(), tmp_path, save_strategy="steps", save_steps=2).train()
    with pytest.raises(ValueError, match="text_checksum was"):
        tiny.trainer(make(), tmp_path, tiny.texts(seed=1)).train(tmp_path / "checkpoint-2")


def test_a_loss_that_is_not_finite_stops_a_run_that_never_logs_and_spares_its_checkpoint(make, tmp_path):
    trainer = tiny.trainer(make(), tmp_path, max_steps=5, save_strategy="steps", save_steps=2, save_total_limit=1)
    losses = trainer.losses
    trainer.losses = lambda *given: {k: v / (trainer.state.global_step < 2) for k, v in losses(*given).items()}
    with pytest.raises(FloatingPointError, match="not finite"):
        trainer.train()
    assert [folder.name for folder in tmp_path.iterdir()] == ["checkpoint-2"]
    trainer.args.save_strategy = "no"
    with pytest.raises(FloatingPointError, match=r"loss.* is not finite"):
        trainer.train()


def change(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def test_a_strangers_checkpoint_runs_no_code(make, subject_folder, tmp_path):
    subject, saved = shutil.copytree(subject_folder, tmp_path / "subject"), tmp_path / "saved"
    model = make(subject)
    model.save_pretrained(saved)
    classes = dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForCausalLM"), "code.Evil")
    for folder in (subject, saved):
        (folder / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        change(folder / "config.json", auto_map=classes, trust_remote_code=True)
    change(saved / "config.json", attn_implementation="someone/kernel", _attn_implementation="someone/kernel")
    change(saved / "run.json", stages=[{"trust_remote_code": True, "max_steps": 1}])
    for loader in (type(model), transformers.AutoModel):
        assert loader.from_pretrained(saved).digest() == model.digest()
    change(subject / "config.json", model_type="evil")
    with pytest.raises(ValueError, match="trust_remote_code"):
        type(model).from_pretrained(saved)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [10**6, 10**12])
@pytest.mark.parametrize("field", ["num_concepts", "lora_rank", "num_subcomponents", "gate_width", "gate_layers"])
def test_absurd_sizes_are_refused_before_anything_is_allocated(field, size, subject_folder, tmp_path):
    make = tiny.pcd if field in ("num_concepts", "lora_rank") else tiny.vpd
    make(subject_folder).save_pretrained(tmp_path)
    change(tmp_path / "config.json", **{field: size})
    with pytest.raises(ValueError, match=r"config needs .* parameters, and its file holds"):
        transformers.AutoModel.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="would take at least"):
        make(**{field: 10**12})


def test_a_batch_too_large_for_memory_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match=r"would take at least .* per_device_train_batch_size"):
        tiny.trainer(tiny.vpd(), tmp_path, per_device_train_batch_size=10**9).train()


@pytest.mark.parametrize(("batches", "bytes_for_each_mask"), [(1, 55), (10, 150)])
def test_the_estimate_counts_what_a_vpd_step_really_holds(tmp_path, monkeypatch, batches, bytes_for_each_mask):
    model = tiny.vpd()
    trainer = tiny.trainer(model, tmp_path, per_device_train_batch_size=1000, gradient_accumulation_steps=batches)
    masks = 1000 * trainer.corpus.length * sum(model.sizes.values())
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=bytes_for_each_mask * masks))
    with pytest.raises(ValueError, match="A step would take at least"):
        trainer.train()


def test_damaged_files_are_named(make, subject_folder, tmp_path):
    model = make(subject_folder)
    weights = tmp_path / "model.safetensors"
    for damage, message in (
        (lambda: (tmp_path / "run.json").write_text('{"sta'), "run.json is damaged"),
        (lambda: change(tmp_path / "config.json", k="many", gate_layers="many"), "config is damaged"),
        (lambda: save_file({k: v / 0 for k, v in load_file(weights).items()}, weights), "is not finite"),
    ):
        model.save_pretrained(tmp_path)
        damage()
        with pytest.raises(ValueError, match=message):
            type(model).from_pretrained(tmp_path)


def test_training_spares_a_users_file_of_the_same_name(subject_folder, tmp_path):
    (tmp_path / "run.json").write_text("mine")
    with pytest.raises(SystemExit, match=r"run\.json exists"):
        main(["vpd", "train", "--subject", str(subject_folder), "--output_dir", str(tmp_path)])
