"""The shipped checkpoints, on their real subjects."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from transformers import AutoModel

from _unweave_launcher import main
from unweave.core.tables import flatten

ROOT = Path(__file__).parents[1]


def test_the_decompositions_snippet_runs_and_evaluate_gives_its_cards_figures(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    card, names = ModelCard.load(ROOT / "hub_cards" / "vpd-pythia-14m" / "README.md"), {}
    exec(card.text.split("```python")[1].split("```")[0], names)
    assert names["logits"].isfinite().all()
    main(["evaluate", "hub_cards/vpd-pythia-14m", "--json"])
    found, stated = json.loads(capsys.readouterr().out), {r.metric_type: r.metric_value for r in card.data.eval_results}
    for name in ("l0", "kl_importance_masked", "kl_unmasked", "kl_zero_masked", "kl_pgd20", "induction"):
        assert found[name] == pytest.approx(stated[name], rel=0.25 if "pgd" in name else 0.05, abs=1e-3)
    assert found["valid"] and found["l0"] < 500


def test_the_repositories_are_whole_small_and_true_to_their_runs():
    assert sum(file.stat().st_size for file in ROOT.glob("hub_cards/*/*")) < 60e6
    for folder in ROOT.glob("hub_cards/*"):
        card, model = ModelCard.load(folder / "README.md"), AutoModel.from_pretrained(folder)
        assert {r.metric_type: r.metric_value for r in card.data.eval_results} == flatten(model.run.metrics)
        assert card.data.base_model == model.config.subject_id
        assert all(unit.summary and unit.examples for unit in model.units.values()) and len(model.units) > 1000
