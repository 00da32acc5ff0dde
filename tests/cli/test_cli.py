import json
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from _unweave_launcher import COMMANDS, main
from unweave.cli import options, training
from unweave.cli.commands import quickstart
from unweave.core.tables import flatten
from unweave.methods import METHODS

import tiny

SMALL = {
    "pcd pretrain": "--num_concepts 32 --k 4 --prefix_length 2 --middle_length 3 --suffix_length 3",
    "vpd train": "--matrices mlp o_proj 1.self_attn --num_subcomponents 40 --gate_width 8 --sequence_length 8 "
    "--eval_pgd_steps 40 --fit_tokens 256 --calibration_tokens 32",
}


@pytest.fixture
def unweave(capsys):
    def run(*words):
        main([*" ".join(map(str, words)).split(), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def data(subject_folder, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(tiny.texts()))
    return f"--subject {subject_folder} --dataset {tmp_path / 'corpus.txt'} --output_dir {tmp_path / 'out'}"


@pytest.mark.parametrize("command", SMALL)
def test_train_then_evaluate(unweave, data, command, tmp_path):
    (tmp_path / "recipe.yaml").write_text("learning_rate: 1e-4\nmax_steps: 50\neval_strategy: no\nbf16: false\n")
    run = command, data, SMALL[command], "--config", tmp_path / "recipe.yaml", "--max_steps 4 --save_steps 2"
    trained = unweave(*run)
    settings = json.loads((tmp_path / "out" / "run.json").read_text())["stages"][0]
    assert (settings["learning_rate"], settings["max_steps"]) == (1e-4, 4)
    evaluated = unweave("evaluate", tmp_path / "out")
    assert evaluated.pop("dataset").endswith("corpus.txt") and trained.pop("output_dir")
    assert flatten(evaluated) == pytest.approx(flatten(trained)) and {"suffix_loss_shuffled", "kl_pgd20"} & set(
        evaluated
    )

    with pytest.raises(SystemExit, match="holds a finished run"):
        unweave(*run)
    weights = load_file(tmp_path / "out" / "model.safetensors")
    for name in ("config.json", "model.safetensors", "checkpoint-4/trainer_state.json"):
        (tmp_path / "out" / name).unlink()
    with pytest.raises(SystemExit, match="seed was 42 and is now 1"):
        unweave(*run, "--seed 1")
    unweave(*run)
    torch.testing.assert_close(load_file(tmp_path / "out" / "model.safetensors"), weights, rtol=0, atol=0)
    assert unweave(*run, "--seed 1 --overwrite") != trained


def test_explain(unweave, subject_folder, tmp_path):
    model = tiny.pcd(subject_folder)
    model.save_pretrained(tmp_path)
    found = unweave(
        "pcd explain", tmp_path, "apple --system tiger --question Which? --choices a b --boost 3=9 --evidence 2"
    )
    talk = [{"role": "system", "content": "tiger"}, {"role": "user", "content": "apple"}]
    assert found["probabilities"] == model.explain(talk, "Which?", ["a", "b"], boost={3: 9.0}).probabilities
    assert {"id": 3, "strength": 9.0, "label": None, "rate": None} in found["concepts"][0]["concepts"]


def test_the_analyses_and_labels_of_a_decomposition(unweave, data, tmp_path, capsys):
    out = tmp_path / "out"
    unweave("vpd train", data, SMALL["vpd train"], "--max_steps 2 --eval_windows 2")
    assert unweave("label", out, "--tokens 2000")["alive"] > 10
    best = max(unweave("search", out, "down_proj --limit 99")["units"], key=lambda unit: unit["rate"])
    unit = f"{best['site']}:{best['id']}"
    (tmp_path / "cases.csv").write_text("Prompt,Token\napple,x\nriver stone, tiger\n")
    commands = {
        "graph/graph.svg": f"vpd graph {out} apple --token x --steps 0 --output_dir {tmp_path}/graph",
        "edited/config.json": f"vpd edit {out} --redirect {unit}=x --remove 0.*.o_proj:1 --scale 1.*.o_proj:1=-2 "
        f"--tokens 200 --output_dir {tmp_path}/edited",
        "groups/components.json": f"vpd cluster {out} --tokens 500 --output_dir {tmp_path}/groups",
        "plot.png": f"evaluate {out} --plot {tmp_path}/plot.png",
        "heads/attention.png": f"vpd attention {out} --layer 1 --prompt apple,river --output_dir {tmp_path}/heads",
        "b/behaviour.json": f"vpd behaviour {out} --cases {tmp_path}/cases.csv --against y --count 2 --tokens 16 "
        f"--output_dir {tmp_path}/b",
        "lora/adapter_model.safetensors": f"vpd edit {out} --remove component:0 --adapter --prompt apple --tokens 16 "
        f"--components {tmp_path}/groups/components.json --output_dir {tmp_path}/lora",
    }
    found = []
    for file, command in commands.items():
        found.append(unweave(command))
        assert (tmp_path / file).exists()
        with pytest.raises(SystemExit, match="--overwrite"):
            unweave(command)
        main([*command.split(), "--overwrite"])
        assert "  " in capsys.readouterr().out
    graph, edit, groups, _, attention, behaviour, of_component = found
    assert graph["verdict"].startswith("The graph") and len(attention["heads"]) == 4
    assert behaviour["held_out"] and (tmp_path / "lora" / "adapter_config.json").exists() and "after" in of_component
    assert graph == json.loads((tmp_path / "graph" / "graph.json").read_text())
    assert graph["token"] == "x" and any(node["label"] for node in graph["nodes"])
    assert edit["where"]["firing"]["kl"] > 0 and groups["bits_after"] < groups["bits_before"]
    for command, message in (
        (f"vpd edit {out} --scale {unit}", "MATRIX:ID=VALUE"),
        (f"vpd edit {out} --remove {unit} --output_dir {out} --overwrite", "already holds a model"),
        (f"push {out} a/b --space", "subject is local"),
    ):
        with pytest.raises(SystemExit, match=message):
            unweave(command)


def test_quickstart(subject_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(quickstart.SHARED, "subject", str(subject_folder))
    monkeypatch.setattr(quickstart, "PCD_RUN", {"max_steps": 2, "eval_windows": 4})
    monkeypatch.setattr(
        quickstart,
        "VPD_RUN",
        {"max_steps": 2, "eval_windows": 1, "fit_tokens": 64, "calibration_tokens": 64, "matrices": ["layers.1.mlp"]},
    )
    monkeypatch.setattr(quickstart, "LABEL_TOKENS", 512)
    monkeypatch.chdir(tmp_path)
    main(["quickstart"])
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("suffix_loss_shuffled", "Answer:", "kl_pgd20", "down_proj"))
    assert "Answer: nurse" in printed.rpartition("shipped")[2]
    served = []
    monkeypatch.setattr("unweave.cli.commands.checkpoints.shipped", list)  # as when installed from a wheel
    monkeypatch.setattr("unweave.app.demo.serve", lambda models, *place: served.extend(models.values()))
    main(["demo"])
    assert len(served) == 2 and all(model.units for model in served)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--lerning_rate 1", "Did you mean '--learning.rate'"),
        ("--max_steps many", "max_steps can't be 'many'"),
        ("--k 0", "k must be at least 1"),
        ("--dataset nowhere.jsonl", "no file or folder"),
        ("--prefix_length 999", "more than the subject's context"),
    ],
)
def test_mistakes_get_one_line(unweave, data, extra, message):
    with pytest.raises(SystemExit, match=message):
        unweave("pcd pretrain", data, extra)


@pytest.mark.parametrize("recipe", ["k: 4\nseed: 1\nk: 8\n", "tasks: {hint: 1, hint: 2}"])
def test_a_key_given_twice_is_refused(unweave, data, recipe, tmp_path):
    (tmp_path / "recipe.yaml").write_text(recipe)
    with pytest.raises(SystemExit, match="duplicate key"):
        unweave("pcd pretrain", data, "--config", tmp_path / "recipe.yaml")


@pytest.mark.parametrize("file", sorted(tiny.EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_recipe_is_valid(file):
    model, trainer = METHODS["unweave_pcd" if file.stem.startswith("pcd") else "unweave_vpd"]
    parser = options.Parser("test", "", [])
    training.add_training_fields(parser, model, trainer)
    recipe = options.read_recipe(file)
    recipe.pop("stages", None)  # test_stages.py runs those
    values = options.convert_all(recipe, parser.fields)
    config = model.config_class(**options.pick(values, model.config_class))
    args = trainer.args_class(**options.pick(values, trainer.args_class))
    if file.stem == "vpd-default":
        assert (config, args) == (model.config_class(), trainer.args_class())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capfd):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert "--json" in capfd.readouterr().out


def test_the_list_of_commands_needs_no_heavy_imports():
    script = "import sys, _unweave_launcher as u; u.main(['--help']); assert 'torch' not in sys.modules"
    assert b"vpd train" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout


def test_help_shows_the_settings_that_matter_and_help_all_the_rest(capfd):
    shown = {}
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit, match="0"):
            main(["vpd", "train", flag])
        shown[flag] = set(re.findall(r"^  (--\w+)", capfd.readouterr().out, re.MULTILINE))
    assert {"--subject", "--kl_budget", "--output_dir"} <= shown["--help"] and len(shown["--help"]) <= 28
    assert {"--size_weight", "--save_steps"} <= shown["--help-all"] - shown["--help"]
