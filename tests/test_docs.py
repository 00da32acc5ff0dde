"""The README, the docs and the example script, against the shipped checkpoints."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import yaml

from _unweave_launcher import main
from unweave import VPDConfig, VPDTrainingArguments
from unweave.cli.options import Parser, pick
from unweave.core.data import sampling
from unweave.core.training.trainer import UnweaveTrainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    for name in ("hub_cards", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_snippets_run(page, monkeypatch, tmp_path):
    """Training is cut to one step, and sampling to a few documents."""
    plan = UnweaveTrainer._plan_steps
    monkeypatch.setattr(UnweaveTrainer, "_plan_steps", lambda self: setattr(self.args, "max_steps", 1) or plan(self))
    monkeypatch.setattr(sampling, "BATCH", 16)
    monkeypatch.setattr(sampling, "cache_folder", lambda *key: tmp_path)
    names = {}
    for snippet in blocks(page, "python"):
        exec(snippet, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    parse = Parser.flags_and_recipe
    monkeypatch.setattr(Parser, "flags_and_recipe", lambda self: parse(self) and 1 / 0)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if "unweave" in (words := shlex.split(line, comments=True)):
            with pytest.raises(ZeroDivisionError):
                main(words[words.index("unweave") + 1 :])
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_changelogs_settings_exist():
    old = yaml.safe_load(blocks(ROOT / "CHANGELOG.md", "yaml")[0])
    config, settings = pick(old, VPDConfig), pick(old, VPDTrainingArguments)
    assert config | settings == old and VPDConfig(**config) and VPDTrainingArguments(**settings)


def test_the_example_script_runs(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["script"])
    runpy.run_path("examples/uncover_hidden_goal.py", run_name="__main__")
    assert "concept" in capsys.readouterr().out
