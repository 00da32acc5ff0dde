"""Finding the subcomponents behind a behaviour, and what they promote."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave.vpd import editing
from unweave.vpd.analysis.behaviours import explain_behaviour, logit_difference
from unweave.vpd.layers.slopes import mean_effects

import tiny

WINDOWS = torch.randint(5, tiny.VOCAB, (4, 12), generator=torch.Generator().manual_seed(0))
CASES = [(f"the {word}", 30, 31) for word in tiny.WORDS[:6]]


@pytest.fixture
@torch.no_grad()
def planted():
    """Subcomponent 7 reads what all the prompts share, and writes token 30 against 31."""
    model = tiny.vpd(matrices=["1.mlp.down_proj"], init="exact", gate="size")
    model.gate.offset.fill_(50.0)
    (part,), E = model.components.values(), model.subject.head.layer.weight
    ends = torch.stack([model.clean_pass(model.encode(prompt, 9))[1][0][0, -1] for prompt, *_ in CASES])
    part.V[:, 7], part.U[7] = torch.linalg.pinv(ends).sum(1), 2 * (E[30] - E[31])
    part.W.copy_((part.V @ part.U).T)
    return model


def test_a_planted_subcomponent_is_found_and_matters_on_held_out_prompts(planted):
    finding = explain_behaviour(planted, CASES[:3], CASES[3:], count=1, most_kl=10, windows=WINDOWS)
    assert [unit for _, unit in finding.members] == [7] and finding.held_out

    def score(edits):
        logits = [editing.edited_logits(planted, edits, planted.encode(prompt, 9))[0, -1] for prompt, *_ in CASES[3:]]
        return torch.stack([row[30] - row[31] for row in logits]).mean().item()

    expected = score([]), score(editing.remove_all(planted, finding.members))
    assert (finding.scores["whole"], finding.scores["removed"]) == pytest.approx(expected, abs=1e-4)
    assert finding.share_lost("removed") > 0.5 > 0.3 > finding.share_lost("random") and finding.kl["removed"] > 0
    assert len(repr(finding)) < 250 and "down_proj #7" in finding._repr_html_()


def test_a_part_that_harms_other_text_is_left_out_and_components_go_whole(planted):
    careful = explain_behaviour(planted, CASES, count=3, most_kl=1e-3, windows=WINDOWS)
    assert 7 not in [unit for _, unit in careful.members] and all(d.kl <= 1e-3 for d in careful.drivers)
    components = [{"members": [["down_proj", 7], ["down_proj", 2]]}]
    grouped = explain_behaviour(planted, CASES[:1], count=1, most_kl=10, windows=WINDOWS, components=components)
    assert [unit for _, unit in grouped.members] == [2, 7] and not grouped.held_out


def test_a_subcomponents_direction_is_what_it_promotes(planted):
    rows = torch.randint(5, tiny.VOCAB, (64, 32), generator=torch.Generator().manual_seed(1))
    logits = planted.subject.head.logits(mean_effects(planted.masked, list(planted.components.values()), [rows])[7])
    assert (logits.argmax(), logits.argmin()) == (30, 31)


@given(st.integers(0, 4), st.integers(0, 99))
def test_against_all_other_tokens_a_logit_difference_is_the_log_odds(token, seed):
    logits = 3 * torch.randn(1, 5, generator=torch.Generator().manual_seed(seed))
    assert_close(logit_difference(logits, [token], [None]).sigmoid(), logits.softmax(-1)[:, token])
