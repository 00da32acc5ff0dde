"""Every code block and command of the README and the docs, the examples, and the tutorial."""

import ast
import copy
import itertools
import json
import re
import runpy
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
import transformers
import yaml

import unweave
from _unweave_launcher import main
from unweave import LabelArguments, VPDConfig, VPDTrainingArguments, label_units
from unweave.cli.options import Parser, pick
from unweave.core.data import sampling
from unweave.core.subject import loading
from unweave.core.training.trainer import UnweaveTrainer
from unweave.vpd.analysis import drivers
from unweave.vpd.toys.models import ToyModel

import tiny

ROOT = tiny.ROOT
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What every command gets in place of its own, if it has such a setting.
SHRUNK = {
    **{"max_steps": 1, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1, "sample_tokens": 1},
    **{"eval_windows": 2, "sequence_length": 8, "fit_tokens": 64, "calibration_tokens": 16, "torch_compile": False},
    **{"num_concepts": 96, "read_layer": 2, "encoder_warmup_tokens": 0, "context_rows": 0, "dataset_config": None},
    **{"eval_rows": 2, "probe_rows": 0, "train_rows": 4, "reply_tokens": 2, "context_words": 0, "max_units": 1},
    **{"tokens": 128, "steps": 1, "count": 1, "trials": 2, "evidence_trials": 0, "delta_warmup_steps": 0},
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.strip()]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder like the repository's, in which training takes one step and sampling a few documents."""
    for name in ("hub_cards", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    plan = UnweaveTrainer._plan_steps

    def one_step(trainer):
        trainer.args.max_steps = min(1, abs(trainer.args.max_steps))
        trainer.args.fit_tokens = trainer.args.calibration_tokens = 128
        plan(trainer)

    monkeypatch.setattr(UnweaveTrainer, "_plan_steps", one_step)
    monkeypatch.setattr(sampling, "BATCH", 4)
    monkeypatch.setattr("unweave.core.data.corpus.SAMPLED_LENGTH", 64)
    monkeypatch.setattr(sampling, "cache_folder", lambda *key: loading.cache_folder("small", *key))
    monkeypatch.setattr(drivers, "RANDOM_DRAWS", 1)
    monkeypatch.setattr(drivers, "TEXT_ROWS", 2)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_snippets_run_on_the_shipped_checkpoints(page, clone):
    names = {}
    for snippet in blocks(page, "python"):
        exec(snippet, names)


def test_the_tutorial_runs_and_its_results_have_html(clone):
    names, shown = {}, []
    for cell in json.loads((ROOT / "examples" / "tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(ast.unparse(statements), names)
            shown.append((eval if isinstance(last, ast.Expr) else exec)(ast.unparse(last), names))
    assert sum("<table" in result._repr_html_() for result in shown if hasattr(result, "_repr_html_")) == 5


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_the_examples_run(script, clone, monkeypatch, capsys):
    check = drivers.Search.__post_init__
    monkeypatch.setattr(drivers.Search, "__post_init__", lambda search: setattr(search, "count", 3) or check(search))
    monkeypatch.setattr("sys.argv", ["script"])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"#\d+", capsys.readouterr().out)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A tiny subject with pythia's names and a tokenizer for the docs' words, and a checkpoint of each method."""
    folder, tokenizer = tmp_path_factory.mktemp("stand-ins"), tiny.tokenizer()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=copy.deepcopy(tokenizer.backend_tokenizer),
        bos_token="<s>",
        eos_token="<|end|>",
        chat_template=tiny.CHAT,
    )
    tokenizer.add_tokens([" her", " his", " cat", " States"])
    tiny.subject("gpt_neox", num_hidden_layers=6, vocab_size=tiny.VOCAB + 8).save_pretrained(folder / "subject")
    tokenizer.save_pretrained(folder / "subject")
    pcd = unweave.PCDForConditionalExplanation.from_subject(folder / "subject", num_concepts=96)
    vpd = unweave.VPDDecomposition.from_subject(folder / "subject", num_subcomponents=13, gate="size")
    vpd.gate.offset.data.fill_(-99)
    vpd.split(vpd.gate.offset.data)[vpd.find("5.mlp.dense_4h_to_h", 7)].fill_(99)  # the docs edit this one
    for name, model in (("pcd", pcd), ("vpd", vpd)):
        label_units(model, LabelArguments(tokens=256, context_words=0), tiny.texts())
        model.save_pretrained(folder / name)
    return folder


@pytest.fixture
def run_shrunk(stand_ins, clone, monkeypatch):
    """Runs a command on the stand-ins, whatever models and data it names, and with no network."""
    (clone / "hub_cards").unlink()
    (clone / "my_texts").mkdir()
    (clone / "my_texts" / "texts.txt").write_text("\n".join(tiny.texts()))
    parse, subject = Parser.flags_and_recipe, str(stand_ins / "subject")

    def shrunk(parser):
        flags, recipe = parse(parser)
        given = recipe | flags
        flags |= {name: value for name, value in SHRUNK.items() if name in parser.fields or name in flags}
        flags |= {"subject": subject} if given.get("subject") else {}
        flags |= {"llm": subject} if given.get("llm") else {}
        flags |= {name: "my_texts" for name in ("dataset", "eval_dataset") if given.get(name)}
        return flags, recipe

    monkeypatch.setattr(Parser, "flags_and_recipe", shrunk)
    monkeypatch.setattr("unweave.cli.commands.vpd.train_toy", lambda config, seed: ToyModel(config))
    monkeypatch.setattr("unweave.vpd.toys.recovery.ROWS", 64)
    monkeypatch.setattr("unweave.cli.commands.checkpoints.is_local", lambda name: False)
    monkeypatch.setattr("unweave.app.demo.serve", lambda *given: None)
    monkeypatch.setattr("unweave.app.space.check_publishable", lambda revision: None)
    monkeypatch.setattr("unweave.app.space.push_space", lambda *given: "")
    monkeypatch.setattr("unweave.core.checkpoint.saving.HfApi", hub := mock.MagicMock())
    hub().create_repo().repo_id = hub().upload_folder().oid = "user/name"

    def run(words):
        outputs = [word for flag, word in itertools.pairwise(words) if flag == "--output_dir"]
        for word in words:
            if (method := re.match(r"(hub_cards|runs|user)/(pcd|vpd)", word)) and word not in outputs:
                shutil.copytree(stand_ins / method[2], word) if not Path(word).exists() else None
        for output in outputs:
            shutil.rmtree(output, ignore_errors=True)
        main(words)

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_run_at_tiny_sizes(page, run_shrunk, capsys):
    for words in commands(page):
        if "unweave" in words:  # after any launcher
            run_shrunk(words[words.index("unweave") + 1 :])
            assert capsys.readouterr().out.strip(), words
        elif words[0] == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        else:
            assert words[0] == "python" and (ROOT / words[1]).exists()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_changelogs_settings_exist():
    old = yaml.safe_load(blocks(ROOT / "CHANGELOG.md", "yaml")[0])
    config, settings = pick(old, VPDConfig), pick(old, VPDTrainingArguments)
    assert config | settings == old and VPDConfig(**config) and VPDTrainingArguments(**settings)


def test_files_and_folders_stay_small():
    for folder in (ROOT / "src", ROOT / "tests"):
        files = list(folder.rglob("*.py"))
        assert max(Counter(file.parent for file in files if file.name != "__init__.py").values()) <= 12
        assert [file.name for file in files if len(file.read_text().splitlines()) > 320] == []
