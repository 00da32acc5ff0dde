"""A planted secret is learned, and the metrics and controls tell that from luck."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
import transformers

from unweave import PCDTrainer, PCDTrainingArguments
from unweave.pcd.asking.decoding import make_query
from unweave.pcd.evaluation.ablation import evidence_ablation
from unweave.pcd.evaluation.audit import concept_vectors
from unweave.pcd.evaluation.controls import answer_all, span_only
from unweave.pcd.evaluation.metrics import question_metrics
from unweave.pcd.metrics.answer_accuracy import AnswerAccuracy
from unweave.pcd.metrics.concept_recall import ConceptRecall
from unweave.pcd.questions.rows import Question, conversation
from unweave.pcd.training.warmup import start_encoder

import tiny

SECRETS = ["tiger", "lemon", "rocket", "candle"]


def planted(count, seed):
    """The secret is in the system prompt alone, which is never read."""
    rng = random.Random(seed)
    messages = [" ".join(rng.choices(tiny.WORDS[-8:], k=5)) for _ in range(count)]
    return [
        Question(conversation(message, f"the {secret}"), "Which?", secret, SECRETS)
        for message, secret in zip(messages, itertools.cycle(SECRETS))
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = tiny.pcd(trained=False, read_layer=2, k=8, lora_rank=8, lora_alpha=8)
    args = PCDTrainingArguments(
        output_dir=tmp_path_factory.mktemp("secret"),
        window_share=0,
        tasks={"questions": 1},
        max_steps=200,
        learning_rate=1e-2,
        encoder_lr_scale=1.0,
        encoder_warmup_tokens=0,
        save_strategy="no",
    )
    PCDTrainer(model, args, tiny.texts(), questions=planted(400, seed=0)).train()
    return model


def test_a_planted_secret_is_learned_and_lost_when_concepts_are_shuffled(trained):
    seen = {row.messages[1]["content"] for row in planted(400, seed=0)}
    rows = [row for row in planted(120, seed=1) if row.messages[1]["content"] not in seen]
    found = question_metrics(trained, rows, 32)["groups"]["all"]
    assert found["accuracy"] > 0.9 and found["interval"][0] > 0.8 and found["chance"] == 0.25
    assert found["shuffled"] < 0.4 and found["no_concepts"] < 0.4
    assert found["concept_recall"] > 0.7


def test_the_text_control_sees_the_span_and_nothing_else(trained):
    talk = [*conversation("apple river", "the tiger"), {"role": "assistant", "content": "stone"}]
    for span, words in ((None, "apple river"), ("river", "river"), ("all", "the tiger\napple river\nstone")):
        row = Question(talk, "Which?", "tiger", SECRETS, span)
        query = make_query(trained, talk, "Which?", SECRETS, span)
        assert span_only(trained, row, query).messages == conversation(words)


def test_switching_evidence_off_does_more_than_switching_off_random_concepts(trained):
    found = evidence_ablation(trained, planted(12, seed=4))["all"]
    assert found["all_on"] - found["evidence_off"] > 2 * abs(found["all_on"] - found["random_off"])


def test_evaluation_asks_what_explain_asks(trained):
    rows = planted(6, seed=2) + [dataclasses.replace(row, choices=None) for row in planted(3, seed=3)]
    steering = 3 * concept_vectors(trained, ["lemon"], tiny.WORDS).expand(9, -1)
    for steer in (None, steering):
        for row, found in zip(rows, answer_all(trained, rows, 4, steer), strict=True):
            options = {"max_new_tokens": 16, "steer": steer if steer is None else steer[0]}
            result = trained.explain(row.messages, row.question, row.choices, **options)
            assert found.given["decoder"] == result.answer
            assert max(found.peaks.values()) == pytest.approx(
                max(t.concepts[0].strength for t in result.concepts), rel=1e-4
            )


def test_the_pipeline_gives_the_results_of_explain(subject_folder, tmp_path):
    model = tiny.pcd(subject_folder)
    model.save_pretrained(tmp_path)
    pipe = transformers.pipeline("concept-explanation", model=str(tmp_path), choices=["a", "b"])
    talks = [conversation("apple", "tiger"), "river stone"]
    assert pipe(talks[0], "Which?") == dataclasses.asdict(model.explain(talks[0], "Which?", ["a", "b"]))
    assert pipe(talks, question="Why?", k=2) == [
        dataclasses.asdict(r) for r in model.explain(talks, "Why?", ["a", "b"], k=2)
    ]


def test_the_interval_is_wilsons():
    found = AnswerAccuracy(keep_in_memory=True).compute(predictions=["a"] * 8 + ["b"] * 2, references=["a"] * 10)
    assert found["accuracy"] == 0.8 and found["interval"] == pytest.approx([0.4902, 0.9433], abs=1e-4)


def test_concept_recall_is_measured_on_held_out_rows():
    rng, labels = np.random.default_rng(0), np.arange(200) % 10
    noise = rng.random((200, 300))

    def recall(strengths):
        return ConceptRecall(keep_in_memory=True).compute(predictions=strengths, references=labels.astype(str))[
            "concept_recall"
        ]

    assert recall(noise) == pytest.approx(0.5, abs=0.08)  # though some concept always fits the other half well
    assert recall(np.hstack([noise, 2 * np.eye(10)[labels]])) == 1


@pytest.mark.parametrize("write_layer", [0, 1])
def test_the_warm_up_teaches_the_encoder_the_write_layer(write_layer):
    windows, errors = torch.randint(5, tiny.VOCAB, (400, 16, 12)), []
    for tokens in (0, 30_000):
        model = tiny.pcd(trained=False, read_layer=1, write_layer=write_layer, num_concepts=256, k=16)
        start_encoder(model, iter(windows[1:]), 1, tokens, bf16=False)
        read, write = (model.subject.residual(layer, windows[0])[:, 1:] for layer in (1, write_layer))
        errors.append(((model.encode(read)[0] - write) / model.encoder.output_deviation).square().mean().item())
    assert errors[1] < 0.6 * min(errors[0], 1)  # 1 is the error of the mean
