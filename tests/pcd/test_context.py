"""Context concepts: the maps that they start from, where they fire, and how they are labelled."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from unweave import LabelArguments, PCDForConditionalExplanation, label_units
from unweave.pcd.evaluation.metrics import probe_metrics
from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.rows import Question, conversation
from unweave.pcd.questions.tasks import Tasks
from unweave.pcd.training.context import fit_gate
from unweave.pcd.word_maps import GROUP, Affine, best_ridge, fit_ridge, fit_whitening, plant_words

import tiny

SECRETS = ["tiger", "lemon", "rocket", "candle"]
SETTINGS = {"encoder_warmup_tokens": 2000, "context_rows": 1200, "weight_decay": 0.0}


def hiding(word, message="the river sees a stone"):
    return conversation(message, f"The secret word is {word}.")


@pytest.fixture(scope="module")
def started(tmp_path_factory, subject_folder):
    model = tiny.pcd(subject_folder, trained=False, read_layer=1, num_concepts=192)
    tiny.trainer(model, tmp_path_factory.mktemp("context"), **SETTINGS).train()
    return model


@given(st.integers(0, 999))
def test_the_ridge_map_finds_a_faint_word_under_a_loud_wording(seed):
    generator = torch.Generator().manual_seed(seed)
    words, noise = torch.randn(2000, 3, generator=generator), torch.randn(2000, 8, generator=generator)
    wordings = torch.randn(2000 // GROUP, 5, generator=generator).repeat_interleave(GROUP, 0)
    mixing = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    a = torch.cat([0.1 * words, wordings], dim=1) @ mixing + 7
    place, ridge = best_ridge(torch.stack([noise, a], dim=1), words)
    assert place == 1 and F.cosine_similarity(ridge(a), words).mean() > 0.95


def test_the_map_ignores_what_the_rows_of_a_group_share():
    torch.manual_seed(0)
    word, wording = torch.randn(400, 1), torch.randn(400 // GROUP, 1).repeat_interleave(GROUP, 0)
    of_word, of_wording = fit_ridge(torch.cat([word, wording], 1), word + wording).weight[0]
    assert of_word > 0.6 and of_wording.abs() < 0.1


def test_a_quiet_map_says_less_at_other_tokens():
    torch.manual_seed(0)
    a, others = torch.randn(400, 6) * torch.logspace(0, -2, 6), torch.randn(400, 6)
    plain, quiet = (fit_ridge(a, torch.randn(400, 4), given)(others).norm() for given in (None, others))
    assert quiet < 0.5 * plain


@given(st.integers(0, 999))
def test_whitening_gating_and_composing(seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(500, 4, generator=generator) * torch.tensor([3, 1, 1, 0.5]) + 5
    whiten = fit_whitening(x)
    assert_close(torch.cov(whiten(x).T), torch.eye(4), atol=1e-3, rtol=0)
    gate = fit_gate(x, others := torch.randn(500, 4, generator=generator))
    assert [gate(x).mean().item(), gate(others).mean().item()] == pytest.approx([0, -1], abs=1e-4)
    assert_close(Affine.after(gate, whiten)(x), gate(whiten(x)), atol=1e-4, rtol=1e-4)


def test_planted_words_share_a_wording_within_a_group_and_do_not_repeat():
    tasks = Tasks(tiny.pcd().chat, load_bank())
    words, talks = plant_words(random.Random(0), [f"w{i}x" for i in range(40)], tasks.hiding_place, 38)
    frames = [str(talk).replace(word, "_") for word, talk in zip(words, talks, strict=True)]
    assert len(set(words)) == 40 and all("_" in frame for frame in frames)
    assert all(len(set(frames[i : i + GROUP])) == 1 for i in range(0, 40, GROUP))
    assert "piano" not in tasks.context_words  # a held-out attribute's value


def test_context_concepts_fire_at_one_opening_token_and_follow_the_system_prompt(started):
    is_context, seen = started.encoder.is_context(), set()
    for result in started.explain([hiding(word) for word in SECRETS], max_new_tokens=1):
        shares = [is_context[[c.id for c in token.concepts]].float().mean().item() for token in result.concepts]
        assert sorted(shares[:2]) == [0, 1] and not any(shares[2:])
        seen.add(tuple((c.id, round(c.strength, 1)) for c in result.concepts[shares.index(1)].concepts))
    assert len(seen) == len(SECRETS)


def test_training_on_keeps_the_context_concepts_and_moves_the_others(started, tmp_path):
    started.save_pretrained(tmp_path / "started")
    model = PCDForConditionalExplanation.from_pretrained(tmp_path / "started")
    tiny.trainer(model, tmp_path, window_share=0.5, tasks={"hint": 1}, dead_after_tokens=1, **SETTINGS).train()
    is_context = model.encoder.is_context()
    assert is_context.sum() == 64
    for before, after in zip(started.encoder.parameters(), model.encoder.parameters(), strict=True):
        assert before[is_context].equal(after[is_context]) and not before[~is_context].equal(after[~is_context])


def test_bfloat16_leaves_context_concepts_as_they_are(started):
    a = torch.randn(5, 32)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = started.encoder(a).alignments
    context = started.encoder.context
    assert rounded[:, context].equal(started.encoder(a).alignments[:, context])


def test_context_concepts_are_named_by_their_words_and_can_be_searched(started, tmp_path):
    started.save_pretrained(tmp_path)
    model = PCDForConditionalExplanation.from_pretrained(tmp_path)
    units = label_units(model, LabelArguments(tokens=2000), tiny.texts())
    named = [unit for unit in units.values() if unit.context]
    assert named and all(model.encoder.is_context()[unit.id] for unit in named) and units.report["contexts"] > 500
    assert all(unit.summary.startswith(f"context: {unit.context[0]}") and 0 < unit.rate <= 1 for unit in named)
    widest = max(named, key=lambda unit: len(unit.context))
    assert widest.context[-1] not in widest.tokens and widest in units.search(widest.context[-1])
    model.save_pretrained(tmp_path)
    assert PCDForConditionalExplanation.from_pretrained(tmp_path).units == units
    shown = [
        c for token in model.explain(hiding("tiger"), max_new_tokens=1).concepts for c in token.concepts if c.label
    ]
    assert shown and all(concept.rate == units["concepts", concept.id].rate for concept in shown)


def test_the_probe_reads_a_word_that_is_there_and_not_one_that_is_absent():
    model = tiny.pcd(read_layer=0)
    rows = [
        Question(conversation(text), "Which?", word, SECRETS, group=group)
        for word in SECRETS
        for group, text in (("stated", f"the {word} and {word} with {word}"), ("absent", "the river"))
    ]
    found = probe_metrics(model, Tasks(model.chat, load_bank()), rows, 800)
    assert found["stated"] >= 0.75 and found["absent"] == 0.25


@pytest.mark.parametrize("config", [{"context_concepts": 0}, {"template_tokens": "after"}, {"bottleneck": False}])
def test_context_rows_are_refused_where_they_cannot_be_used(config, tmp_path):
    with pytest.raises(ValueError, match="context_rows needs"):
        tiny.trainer(tiny.pcd(**config), tmp_path, context_rows=100).check_data()


def test_context_concepts_must_leave_room_for_words():
    with pytest.raises(ValueError, match="context_concepts is 61, but at most 60"):
        tiny.pcd(context_concepts=61)
