import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import unweave
from unweave.core.subject.fingerprint import fingerprint, same_weights
from unweave.core.subject.frozen import UnsupportedSubjectError

import tiny


@pytest.mark.parametrize("dtypes", [[torch.float16], [torch.bfloat16], [torch.float16, torch.bfloat16]])
def test_the_fingerprint_survives_a_change_of_dtype(dtypes):
    subject = tiny.subject()
    before = fingerprint(subject)
    for dtype in dtypes:
        subject.to(dtype)
    assert same_weights(before, fingerprint(subject))


def test_other_weights_are_refused(make, subject_folder, tmp_path):
    model = make(subject_folder)
    model.save_pretrained(tmp_path)
    tuned = tiny.subject()
    tiny.perturb([tuned.model.layers[1].mlp.up_proj.weight], 0.003)
    for other in (tuned, tiny.subject(seed=1), tiny.subject("gpt2")):
        with pytest.raises(ValueError, match="different subject weights"):
            type(model).from_pretrained(tmp_path, subject=other)


def test_a_moved_subject_can_be_pointed_to(make, subject_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("unweave.core.checkpoint.storage.subject_note", lambda config: tmp_path / "never pushed")
    model = make(shutil.copytree(subject_folder, tmp_path / "here"))
    model.save_pretrained(tmp_path / "saved")
    (tmp_path / "here").rename(tmp_path / "there")
    with pytest.raises(FileNotFoundError, match="Give a copy of it as `subject`"):
        type(model).from_pretrained(tmp_path / "saved")
    loaded = transformers.AutoModel.from_pretrained(tmp_path / "saved", subject=tmp_path / "there")
    assert loaded.config.subject_id == str(tmp_path / "there")


def test_the_subjects_dtype_is_kept_and_own_weights_stay_float32(make, subject_folder, tmp_path):
    model = make(subject_folder, dtype=torch.bfloat16)
    tiny.trainer(model, tmp_path).train()
    model.save_pretrained(tmp_path, dtype="float16")
    assert torch.float16 in {tensor.dtype for tensor in load_file(tmp_path / "model.safetensors").values()}
    for options, dtype in (({}, torch.bfloat16), ({"dtype": "float32", "device_map": "cpu"}, torch.float32)):
        loaded = type(model).from_pretrained(tmp_path, **options)
        assert loaded.subject.net.dtype == dtype
        assert {weight.dtype for weight in loaded.parameters() if weight.requires_grad} == {torch.float32}


def test_bad_checkpoints_are_refused(subject_folder, tmp_path):
    tiny.pcd(subject_folder).save_pretrained(tmp_path)
    load, config = unweave.PCDForConditionalExplanation.from_pretrained, tmp_path / "config.json"
    with pytest.raises(ValueError, match="holds 'unweave_pcd' model, not a VPDDecomposition"):
        unweave.VPDDecomposition.from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        load(tmp_path / "mistyped")
    saved = json.loads(config.read_text())
    for change, message in (({"format_version": 99}, "Upgrade unweave"), ({"lora_rank": 5}, "does not fit its config")):
        config.write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=message):
            load(tmp_path)
    config.write_text(json.dumps(saved))
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut short"):
        load(tmp_path)


def test_saving_spares_the_users_files(make, subject_folder, tmp_path):
    model = make()
    with pytest.raises(FileExistsError, match="another model"):
        model.save_pretrained(subject_folder)
    (tmp_path / "README.md").write_text("My notes")
    model.save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "My notes"

    good = (tmp_path / "model.safetensors").read_bytes()
    next(iter(model.own_weights().values())).data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="not finite"):
        model.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == good


@pytest.mark.parametrize(("kind", "reason"), [("bert", "attend to later ones"), ("mamba", "cache")])
def test_unsupported_subjects_are_refused_by_name(kind, reason, make):
    subject = tiny.subject(kind)
    with pytest.raises(UnsupportedSubjectError, match=f"{type(subject).__name__}.*{reason}"):
        make(subject)


def test_a_model_without_a_head_is_refused(make):
    with pytest.raises(UnsupportedSubjectError, match="LlamaModel"):
        make(tiny.subject().model)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"read_layr": 1}, "Did you mean 'read_layer'"),
        ({"read_layer": 3}, "at most 2"),
        ({"k": 0}, "at least 1"),
        ({"k": 65}, "more than the 64 concepts"),
    ],
)
def test_bad_settings_are_refused(config, message):
    with pytest.raises(ValueError, match=message):
        tiny.pcd(**config)
