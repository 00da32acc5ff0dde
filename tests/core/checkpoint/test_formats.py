"""Checkpoints that the first release saved, with what it computed from them. Never write these files again."""

import json

import pytest
import torch
from transformers import AutoModel

import unweave  # noqa: F401

import tiny

FOLDER = tiny.ROOT / "tests" / "fixtures" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def opened_and_saved_again(name, folder):
    model = AutoModel.from_pretrained(FOLDER / name, subject=FOLDER / "subject")
    model.save_pretrained(folder)
    return model, AutoModel.from_pretrained(folder)


def test_a_pcd_of_format_1(tmp_path):
    for model in opened_and_saved_again("pcd", tmp_path):
        result = model.explain("the tiger sees a lemon", "Which?", ["apple", "river stone"])
        assert result.probabilities == pytest.approx(EXPECTED["pcd"]["probabilities"], rel=1e-3)
        assert [[concept.id for concept in token.concepts] for token in result.concepts] == EXPECTED["pcd"]["concepts"]


def test_a_decomposition_of_format_1(tmp_path):
    ids = torch.tensor([[0, 300, 310, 320, 330, 340]])
    for model in opened_and_saved_again("vpd", tmp_path):
        g = model.importances(ids)
        assert [values.sum().item() for values in g.values()] == pytest.approx(EXPECTED["vpd"]["importances"], rel=1e-4)
        assert model(ids, g).logits[0, -1, :8].tolist() == pytest.approx(EXPECTED["vpd"]["logits"], abs=1e-4)
