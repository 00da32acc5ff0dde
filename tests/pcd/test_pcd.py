from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from unweave.core.subject.generation import Prefill
from unweave.pcd.asking.decoding import make_query
from unweave.pcd.asking.results import Answer, log_odds
from unweave.pcd.configuration import PCDConfig
from unweave.pcd.data import answer_ids, collate
from unweave.pcd.encoder import ConceptEncoder, revival_loss

import tiny

TEXT, QUESTION, CHOICES = "the tiger likes lemon", "Which?", ["apple", "river stone", "cloud"]


@pytest.fixture(scope="module")
def model():
    return tiny.pcd()


def ask(model, text=TEXT, **options):
    return model.explain(text, QUESTION, CHOICES, **options)


def test_revival_by_hand():
    alignments = torch.tensor([[5.0, 1.0, 3.0, -2.0]], requires_grad=True)
    dead = torch.tensor([False, True, True, True])
    (loss := revival_loss(alignments, dead, 2)).backward()
    assert loss.item() == -2 and alignments.grad.tolist() == [[0, -0.5, -0.5, 0]]
    assert revival_loss(alignments, dead, 8).item() == -0.25
    assert revival_loss(alignments, torch.zeros(4, dtype=torch.bool), 2).item() == 0


def test_outliers_stay_out_of_the_statistics():
    torch.manual_seed(0)
    usual, results = torch.randn(500, 8) + 3, []
    for activations in (usual, torch.cat([usual, 1000 * usual[:5]])):
        torch.manual_seed(0)
        encoder = ConceptEncoder(PCDConfig(num_concepts=32, k=4), 8)
        encoder.calibrate(activations, 2 * activations)
        results.append(encoder.state_dict())
    assert_close(*results)
    output = encoder.embed(*encoder(encoder.normalize(usual))[:2])
    assert (output - 6).square().mean().sqrt().item() == pytest.approx(2, rel=0.05)


def test_probabilities_are_the_training_likelihoods(model):
    example = make_query(model, TEXT, QUESTION, CHOICES).example
    scores = []
    for answer in answer_ids(model.chat, CHOICES):
        loss = model.batch_loss(collate([example._replace(answer=answer)], model.start_id))[0]
        scores.append(-loss.item() * len(answer))
    result = ask(model)
    assert list(result.probabilities.values()) == pytest.approx(torch.tensor(scores).softmax(0).tolist(), rel=1e-3)
    assert result.answer == max(result.probabilities, key=result.probabilities.get)


def test_the_decoder_sees_only_concepts(model):
    talk = [
        [{"role": "system", "content": secret}, {"role": "user", "content": TEXT}] for secret in ("piano", "rocket")
    ]
    first, second = ask(model, talk)
    assert first.probabilities != pytest.approx(second.probabilities)
    first, second = ask(model, talk, ablate=range(64))
    assert first.probabilities == pytest.approx(second.probabilities)


def test_concepts_can_be_changed(model):
    plain = ask(model)
    assert "".join(token.token for token in plain.concepts) == f"<|user|>\n{TEXT}"
    assert {len(token.concepts) for token in plain.concepts} == {4}
    top = plain.concepts[0].concepts[0].id
    changed = {
        "k": ask(model, k=9),
        "ablate": ask(model, ablate=[top]),
        "boost": ask(model, boost={top: 50.0}),
        "steer": ask(model, steer=torch.ones(32)),
        "bypass": ask(model, bottleneck=False),
    }
    assert all(result.probabilities != plain.probabilities for result in changed.values())
    assert {len(token.concepts) for token in changed["k"].concepts} == {9}
    assert top not in {concept.id for token in changed["ablate"].concepts for concept in token.concepts}
    assert {(token.concepts[0].id, token.concepts[0].strength) for token in changed["boost"].concepts} == {(top, 50)}
    assert not any(token.concepts for token in changed["bypass"].concepts)
    assert ask(model, steer=torch.zeros(32)) == plain


def test_evidence_is_the_measured_effect_of_ablation(model):
    with torch.inference_mode():
        result = model.explain(TEXT, QUESTION, ["apple", "lemon"], evidence=3)
    assert result.evidence and sorted(result.evidence, key=lambda found: -found.effect) == result.evidence
    for found in result.evidence:
        without = model.explain(TEXT, QUESTION, ["apple", "lemon"], ablate=[found.id]).probabilities
        fall = log_odds(result.probabilities, result.answer) - log_odds(without, result.answer)
        assert found.effect == pytest.approx(fall, abs=1e-3)
        assert found.tokens == [t.token for t in result.concepts if found.id in {c.id for c in t.concepts}]
    assert model.explain(TEXT, QUESTION, evidence=2, max_new_tokens=3).evidence


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (
            "qwen3_5_text",
            {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
            | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
            | {"linear_num_value_heads": 2},
        ),
        (
            "falcon_h1",
            {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 8},
        ),
    ],
)
def test_hybrid_subjects_give_evidence(kind, sizes):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    model = tiny.pcd(tiny.subject(kind, **tiny.GATED | sizes))
    result = ask(model, evidence=2)
    without = ask(model, ablate=[result.evidence[0].id]).probabilities
    fall = log_odds(result.probabilities, result.answer) - log_odds(without, result.answer)
    assert result.evidence[0].effect == pytest.approx(fall, abs=1e-3)


def test_every_result_carries_its_control(model):
    for choices in (CHOICES, None):
        result, control = (model.explain(TEXT, QUESTION, choices, control=on, max_new_tokens=3) for on in (False, True))
        assert result.control.answer == control.answer and not control.differs_from_control
        assert result.control.probabilities == pytest.approx(control.probabilities, abs=1e-6)  # batches round apart
        assert result.differs_from_control == result.differs_from(result.control)
    even = Answer("a", {"a": 0.5, "b": 0.5})
    assert Answer("a", {"a": 0.9, "b": 0.1}).differs_from(even)
    assert not Answer("b", {"a": 0.4, "b": 0.6}).differs_from(even)
    assert Answer("a", None).differs_from(Answer("b", None))


@pytest.mark.parametrize("answer_length, kept", [(2, 8), (11, 12), (20, 20)])
def test_a_free_control_is_cut_once_it_is_longer_than_the_answer(model, monkeypatch, answer_length, kept):
    limits = []

    def generate(self, limit, stop):
        limits.append(limit)
        return [[300] * (answer_length if len(limits) == 1 else limit)]

    monkeypatch.setattr(Prefill, "generate", generate)
    result = model.explain(TEXT, QUESTION, max_new_tokens=20)
    assert limits == [20, kept]
    assert result.control.answer == model.chat.decode([300] * kept).strip() + " …" * (kept < 20)
    assert result.differs_from_control == (answer_length < 20)


def test_inputs_in_the_forms_that_users_have(model):
    assert ask(model, {"role": "user", "content": TEXT}) == ask(model)
    assert model.explain(TEXT, QUESTION, np.array(CHOICES)) == ask(model)
    texts = model.explain(TEXT, QUESTION, ["1", "20"]).probabilities
    for numbers in ([1, 20], np.array([1, 20]), list(np.array([1, 20]))):
        assert model.explain(TEXT, QUESTION, numbers).probabilities == {1: texts["1"], 20: texts["20"]}
    length = len(model.chat.render(TEXT).ids)
    assert ask(model, span=(0, None)) == ask(model, span=[0, None]) == ask(model, span=(0, length))


def test_an_absurd_dictionary_is_refused_by_name():
    with pytest.raises(ValueError, match="num_concepts"):
        tiny.pcd(num_concepts=10**9)


def test_a_batch_can_mix_kinds_and_keeps_its_order(model):
    texts, choices = [TEXT, "apple", "stone cloud"], [CHOICES, None, ["a", "b"]]
    together = model.explain(texts, QUESTION, choices, max_new_tokens=3, batch_size=2)
    alone = [
        model.explain(text, QUESTION, options, max_new_tokens=3) for text, options in zip(texts, choices, strict=True)
    ]
    assert [result.answer for result in together] == [result.answer for result in alone]
    assert len(model.explain(TEXT, ["Who?", "Why?"], max_new_tokens=1)) == 2 and model.explain([], QUESTION) == []


def test_threads_do_not_disturb_each_other(model):
    texts = tiny.texts(16, 5)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: ask(model, text), texts)) == [ask(model, text) for text in texts]


def test_a_decoder_without_a_bottleneck_trains(tmp_path):
    trainer = tiny.trainer(tiny.pcd(bottleneck=False), tmp_path)
    before = ask(trainer.model)
    trainer.train()
    assert "eval_alive_fraction" not in trainer.evaluate()
    assert ask(trainer.model).probabilities != before.probabilities and not before.concepts[0].concepts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conversation": "apple " * 600}, "more than the subject's context of 512"),
        ({"max_new_tokens": 600}, "more than the subject's context of 512"),
        ({"choices": ["a", "a"]}, "two or more different"),
        ({"choices": "ab"}, "list of texts"),
        ({"choices": [None, "a"]}, "list of texts"),
        ({"span": (1, 2, 3)}, "A span is"),
        ({"ablate": [64]}, "no concept 64"),
        ({"k": 65}, "from 1 to 64"),
        ({"steer": torch.ones(3)}, "vector of 32"),
        ({"bottleneck": False, "k": 2}, "need the bottleneck"),
        ({"conversation": ["a", "b"], "question": ["c"]}, "one length"),
    ],
)
def test_bad_requests_are_explained(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.explain(**{"conversation": TEXT, "question": QUESTION} | options)
