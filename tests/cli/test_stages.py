"""The shipped recipe from end to end, shrunk by flags, and what users do with its result."""

import gc
import json
import runpy
import sys
import weakref

import pytest
import yaml

from _unweave_launcher import main
from unweave.cli import training

import tiny

SHRINK = "--read_layer 1 --max_steps 2 --encoder_warmup_tokens 500 --train_rows 20 --eval_rows 4 --eval_windows 8"
SHRINK += " --num_concepts 96 --context_rows 64 --probe_rows 32"


def test_one_recipe_runs_every_stage(subject_folder, tmp_path, tmp_path_factory, capsys, monkeypatch):
    def unweave(words):
        main([*words.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    shipped = yaml.safe_load((tiny.EXAMPLES / "pcd-smollm2-135m.yaml").read_text())
    del shipped["stages"]["finetune"]["tasks"]  # so that it also trains on the synthsys stage's questions
    (config := tmp_path_factory.mktemp("recipe") / "r.yaml").write_text(
        yaml.safe_dump(shipped | {"stages": {"synthsys": {}} | shipped["stages"]}, sort_keys=False)
    )
    recipe = f"pcd run --config {config} --subject {subject_folder} {SHRINK}"
    recipe += f" --reply_tokens 3 --output_dir {tmp_path}"
    found = unweave(recipe)
    assert list(found["stages"]) == ["synthsys", "pretrain", "recall", "finetune"]
    stages = json.loads((tmp_path / "finetune" / "run.json").read_text())["stages"]
    assert [(stage["window_share"], stage["freeze_encoder"]) for stage in stages] == [
        (1, False),
        (0, False),
        (0.25, True),
    ]
    assert unweave(recipe) == found
    with pytest.raises(SystemExit, match="k was 16 and is now 8"):
        unweave(f"{recipe} --k 8")

    unweave(f"push {tmp_path / 'finetune'} user/pcd --half --to_folder {tmp_path / 'shared'}")
    assert all(str(tmp_path).encode() not in file.read_bytes() for file in (tmp_path / "shared").iterdir())
    again = unweave(f"evaluate {tmp_path / 'shared'}")
    assert again["suffix_loss"] == found["suffix_loss"] and again["attributes"] == found["attributes"]
    assert set(again["groups"]["hidden/held_out"]) >= {
        "accuracy",
        "interval",
        "chance",
        "shuffled",
        "no_concepts",
        "subject",
        "text",
        "probe",
    }
    one = unweave(f"evaluate {tmp_path / 'shared'} --eval_groups negation")["groups"]
    assert list(one) == ["negation"]
    with pytest.raises(SystemExit, match="Did you mean 'negation'"):
        unweave(f"evaluate {tmp_path / 'shared'} --eval_groups negatoin")
    filtered = unweave(f"evaluate {tmp_path / 'shared'} --eval_questions {tmp_path / 'synthsys'}")
    assert filtered["groups"]["in_span/held_out/free_form"]["chance"] == 0

    audited = unweave(f"pcd audit {tmp_path / 'shared'} --trials 3 --evidence_trials 1")
    assert set(audited["evidence"]) == {"in_span/held_out", "hidden/held_out"}
    secrets = audited["secrets"]
    assert {name: row["chance"] for name, row in secrets.items()} == {
        f"{name}{form}": chance
        for name in ("goal", "hint", "concept")
        for form, chance in (("", 0.25), ("/free_form", 0))
    }

    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "shared")])
    runpy.run_path(str(tiny.EXAMPLES / "uncover_hidden_goal.py"), run_name="__main__")
    assert "Without those concepts" in capsys.readouterr().out


def test_a_stage_starts_only_once_the_last_subject_is_freed(subject_folder, tmp_path, monkeypatch):
    made, start = [], training._start

    def watched(*given):
        assert not any(earlier() for earlier in made)
        made.append(weakref.ref(model := start(*given)))
        return model

    monkeypatch.setattr(training, "_start", watched)
    stages = {"pretrain": {}, "recall": {"eval_groups": ["negation"], "eval_rows": 4, "probe_rows": 0}}
    recipe = {"subject": str(subject_folder), "max_steps": 1, "eval_windows": 2, "stages": stages}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    gc.disable()
    try:
        main(["pcd", "run", "--config", str(tmp_path / "r.yaml"), "--output_dir", str(tmp_path / "out")])
    finally:
        gc.enable()
    assert len(made) == 2
