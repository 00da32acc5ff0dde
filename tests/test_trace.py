"""From a PCD's answer to subcomponents."""

import pytest
import torch

from unweave.pcd.asking.results import log_odds
from unweave.trace import trace

import tiny

SEARCH = {"count": 3, "most_kl": 10, "windows": torch.arange(5, 29).view(2, 12)}
ASKED = "the tiger sees a lemon", "Which?", ["apple", "river"]


def test_a_trace_gives_what_the_pcd_says_of_the_edited_subject():
    pcd, vpd = tiny.pcd(k=64, context_concepts=0), tiny.vpd(init="exact")
    result, before = trace(pcd, vpd, *ASKED, **SEARCH), pcd.explain(*ASKED)
    assert result.answer.probabilities == pytest.approx(before.probabilities, abs=1e-5)
    assert result.members and all(".layers.0." in name for name, _ in result.members)
    assert result.scores["whole"] == pytest.approx(log_odds(before.probabilities, before.answer), abs=1e-3)
    assert result.scores["removed"] == pytest.approx(log_odds(result.after.probabilities, before.answer), abs=1e-3)
    assert result.scores["removed"] < min(result.scores["random"], result.scores["whole"])

    strongest = max((c for token in before.concepts for c in token.concepts), key=lambda concept: concept.strength)
    scores = trace(pcd, vpd, *ASKED, concept=strongest.id, **SEARCH).scores
    assert scores["removed"] < scores["whole"] == pytest.approx(strongest.strength, abs=1e-4)


def test_models_that_do_not_belong_together_are_refused():
    with pytest.raises(ValueError, match="differ"):
        trace(tiny.pcd(), tiny.vpd(tiny.subject(seed=1)), *ASKED)
    with pytest.raises(ValueError, match="no earlier block"):
        trace(tiny.pcd(), tiny.vpd(matrices=["layers.1"]), *ASKED)
