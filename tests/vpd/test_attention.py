"""The QK and OV analyses."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from unweave.vpd.analysis.attention import analyse_attention
from unweave.vpd.analysis.attention_plots import draw_attention
from unweave.vpd.analysis.heads import Heads

import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 7), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("kind", "split"), [("gpt_neox", True), ("gpt2", True), ("gpt2", False), ("llama", True)])
def test_qk_terms_sum_to_the_subjects_own_scores(kind, split, monkeypatch):
    """With Δ far from 0. The scores are those that the subject's eager attention gives to its softmax."""
    subject, scores, softmax = tiny.subject(kind), [], torch.nn.functional.softmax
    heads = Heads(tiny.vpd(subject, init="random", num_subcomponents=70, split_attention=split), 1, IDS)
    subject.set_attn_implementation("eager")
    monkeypatch.setattr(torch.nn.functional, "softmax", lambda x, *a, **k: scores.append(x) or softmax(x, *a, **k))
    weights = subject(IDS, output_attentions=True).attentions[1]
    assert_close(heads.call.weights, weights)
    for head, (t, s) in itertools.product(range(4), torch.tril_indices(7, 7).T[::3].tolist()):
        terms = heads.terms(head, t, s, row=1)
        assert terms.sum().item() == pytest.approx(scores[1][1, head, t, s].item(), abs=1e-4)
    assert terms.shape == (71, 71) and terms[:-1, :-1].abs().sum() > 1


def test_the_only_pair_and_carriers_of_a_head_are_found(tmp_path):
    model = tiny.vpd(init="random", num_subcomponents=5, matrices=["1.self_attn"])
    for part, unit in zip(model.components.values(), (1, 2, 3, 4), strict=True):
        part.U.data[torch.arange(5) != unit] = 0
        part.W.data.copy_((part.V @ part.U).T.detach() * 1)
    result = analyse_attention(model, 1, "the tiger sees a lemon", top=2)
    for head in result.heads:
        assert (head.pairs[0].query, head.pairs[0].key) == (1, 2) and head.pairs[0].strength > 0
        assert [(own[0].unit, own[0].share) for own in (head.values, head.outputs)] == [(3, 1), (4, 1)]
        assert head.by_offset[1] == pytest.approx(np.diagonal(head.pattern, -1).mean())
    assert np.allclose(result.similarity["write"], 1, atol=1e-3) and result.similarity["write_chance"] < 0.5
    draw_attention(result, tmp_path / "heads.png")
    assert "q #1 × k #2" in result._repr_html_() and (tmp_path / "heads.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("kind", "matrices", "layer", "message"),
    [
        ("llama", ["mlp"], 1, "not both decomposed"),
        ("llama", None, 2, "0 to 1"),
        ("gemma3_text", None, 0, "normalises"),
    ],
)
def test_what_cannot_be_analysed_is_refused(kind, matrices, layer, message):
    with pytest.raises(ValueError, match=message):
        analyse_attention(tiny.vpd(tiny.subject(kind), matrices=matrices, init="exact"), layer, IDS)
