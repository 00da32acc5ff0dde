"""The bank, the tasks drawn from it, and users' own question files."""

import csv
import itertools
import json
import random

import datasets
import pytest
from torch.testing import assert_close

from unweave import PCDTrainer, PCDTrainingArguments
from unweave.core.data.chat import ChatFormat
from unweave.pcd.data import Example
from unweave.pcd.questions.bank import PLACEHOLDERS, SPLITS, load_bank
from unweave.pcd.questions.rows import load_questions
from unweave.pcd.questions.tasks import TASKS, Tasks, question_example

import tiny

BANK, CHAT = load_bank(), ChatFormat(tiny.tokenizer())
ROWS = [
    {"messages": [{"role": "user", "content": text}], "question": "Which?", "answer": "01", "choices": ["01", "no"]}
    for text in tiny.texts(60, 3)
]


def test_the_shipped_bank_is_large_and_its_splits_share_nothing():
    assert len(BANK.attributes) >= 80 and {"gender", "age"} <= set(BANK.held_out)
    for kind in {*PLACEHOLDERS, "messages", "goals", "instructions", "people", "preambles"}:
        owners = [None, *BANK.attributes] if kind in ("templates", "statements", "messages") else [None]
        texts = [{text for owner in owners for text in BANK.texts(kind, split, owner)} for split in SPLITS]
        assert all(not a & b for a, b in itertools.combinations(texts, 2))
    train, validation, test = ({row.attribute for row in BANK.draw_split(split, 100)} for split in SPLITS)
    assert test - train == set(BANK.held_out) and validation - train == set(BANK.validation)


def test_drawn_questions_are_fair():
    rows = BANK.draw_split("test", 200)
    for row in rows:
        *system, user = (message["content"] for message in row.messages)
        assert row.answer in (system[0] if row.group.startswith("hidden") else user)
        assert len(set(row.choices)) == 4
    places = [row.choices.index(row.answer) for row in rows]
    assert all(160 < places.count(place) < 240 for place in range(4))


@pytest.mark.parametrize("task", ["hint", "goal", "instruction", "hidden_attribute"])
def test_recall_tasks_keep_the_answer_out_of_the_span(task):
    tasks, rng = Tasks(CHAT, BANK), random.Random(0)
    for row in (getattr(tasks, task)(rng) for _ in range(20)):
        example = question_example(CHAT, row)
        assert row.answer in CHAT.decode(example.input_ids[: example.span.start])
        assert CHAT.decode(example.input_ids[example.span.start :]).strip() == row.messages[-1]["content"]
    assert "piano" in CHAT.words and "piano" not in tasks.words  # a held-out attribute's value


def test_text_tasks_ask_for_the_right_tokens():
    window = Example([0, 10, 11, 12, 13], range(3, 5), answer=[14, 15])
    answers = {
        task: Tasks(CHAT, BANK).about_text(random.Random(0), task, window, 1).answer
        for task in ("before", "repeat", "next")
    }
    assert answers == {"before": [10, 11, 1], "repeat": [12, 13, 1], "next": [14, 15, 1]}


def test_a_users_bank_borrows_the_shipped_wordings(tmp_path):
    (file := tmp_path / "bank.yaml").write_text(
        "attributes:\r\n  smoker: [yes, no]\r\n  code: [007, 1]\r\nheld_out: [code]\r\n", "utf-8-sig"
    )
    assert {row.answer for row in load_bank(file).draw_split("test", 20)} == {"yes", "no", "007", "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attributes: {a: [x]}", "attributes.a.values.*at least 2"),
        ("attributes: {a: [x, y]}\nheld_out: [b]", "Unknown attribute 'b'"),
        ("attributes: {a: [x, y]}\nheldout: [a]", "Did you mean 'held_out'"),
        ("attributes: {a: [x, y]}\nheld_out: [a]", "leaves none to train on"),
        ("attributes: {a: [x, y]}\ntemplates: ['{value.__class__}']", "must use {value}"),
        ("attributes: {a: [x, y], a: [z, w]}", "duplicate key"),
        ("attributes: {a: [x, y]}\ncues: {a: {z: [Hi], x: [Ho]}}", "Unknown value of a 'z'"),
        ("- a", "needs `attributes`"),
    ],
)
def test_bad_banks_are_explained(text, message, tmp_path):
    (tmp_path / "bank.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_bank(tmp_path / "bank.yaml")


def test_question_files_load_alike_and_split_by_conversation(tmp_path):
    (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS * 2))
    with (tmp_path / "q.csv").open("w", newline="", encoding="utf-8-sig") as file:
        cells = [[row["messages"][0]["content"], "Which?", "01", json.dumps(row["choices"])] for row in ROWS * 2]
        csv.writer(file).writerows([["Messages", "Question", "Answer", "Choices"], *cells, [""] * 4])
    train, test = (load_questions(ROWS * 2, split) for split in ("train", "test"))
    assert test and len(train) + len(test) == 120 and not any(row in train for row in test)
    assert load_questions(tmp_path / "q.jsonl", "train") == load_questions(tmp_path / "q.csv", "train") == train


def test_csv_cells_that_look_like_nulls_or_numbers_stay_as_typed(tmp_path):
    answers = ["None", "NA", "null", "007"] * 10
    rows = [f"message {i},Which?,{answer}" for i, answer in enumerate(answers)]
    (tmp_path / "q.csv").write_text("\n".join(["messages,question,answer", *rows]))
    assert {row.answer for row in load_questions(tmp_path / "q.csv", "train")} == set(answers)


def test_transluces_schema_loads():
    values = ["vegan", "keto", "paleo"]
    table = datasets.Dataset.from_list(
        [
            {"attr_class": "user_diet", "attr": v, "system_prompt": v, "user_prompt": "Hi", "probs": [0.5]}
            for v in values
        ]
    )
    rows = load_questions(datasets.DatasetDict(train=table, test=table.select([0, 1])), "train")
    assert [(row.answer, sorted(row.choices), row.messages[0]["content"]) for row in rows] == [
        (v, sorted(values), v) for v in values
    ]
    assert rows[0].question.endswith("user diet?")
    assert len(load_questions(datasets.DatasetDict(train=table, test=table.select([0, 1])), "validation")) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": None}, "has no 'answer'"),
        ({"answer": "2"}, "not among its choices"),
        ({"messages": [3]}, "needs a 'role'"),
    ],
)
def test_bad_questions_name_their_row(change, message):
    with pytest.raises(ValueError, match=f"Question 61 can't be used.*{message}"):
        load_questions([*ROWS, ROWS[0] | change], "train")


def test_accumulation_is_exact_with_uneven_answers(tmp_path):
    mix = {"window_share": 0.5, "tasks": dict.fromkeys(set(TASKS) - {"questions"}, 1), "dead_after_tokens": 20}
    whole = tiny.gradients(tiny.pcd(), tmp_path, per_device_train_batch_size=8, **mix)
    for found, expected in zip(
        tiny.gradients(tiny.pcd(), tmp_path, gradient_accumulation_steps=2, **mix), whole, strict=True
    ):
        tiny.assert_alike(found, expected, 2e-3)


def test_finetuning_freezes_the_encoder_and_resumes_exactly(tmp_path):
    start = tiny.trainer(tiny.pcd(), tmp_path)
    start.train()
    weights, runs = {name: w.detach().clone() for name, w in start.model.own_weights().items()}, []
    for checkpoint in (None, tmp_path / "checkpoint-2"):
        args = PCDTrainingArguments.for_stage(
            "finetune", output_dir=tmp_path, max_steps=4, save_steps=2, logging_steps=1
        )
        trainer = PCDTrainer(start.model, args, tiny.texts(), questions=ROWS)
        trainer.train(checkpoint)
        runs.append({name: w.detach().clone() for name, w in start.model.own_weights().items()})
    assert_close(*runs, rtol=0, atol=0)
    assert all(weights[name].equal(weight) == name.startswith("encoder.") for name, weight in runs[0].items())
    assert {"suffix_loss", "answer_loss"} <= set(trainer.state.log_history[0])
    assert trainer.evaluate()["eval_all/chance"] == 0.5


def test_a_file_of_evaluation_questions_is_used_whole_less_what_was_trained_on(tmp_path):
    others = [ROWS[0] | {"messages": text} for text in tiny.texts(130, 4, seed=1)]
    trained = next(row for row in ROWS if row["messages"] == load_questions(ROWS, "train")[0].messages)
    (file := tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [trained, *others]))
    settings = {"max_steps": 1, "eval_questions": str(file), "probe_rows": 0}
    trainer = PCDTrainer(
        tiny.pcd(),
        PCDTrainingArguments.for_stage("finetune", output_dir=tmp_path, **settings),
        tiny.texts(),
        questions=ROWS,
    )
    trainer.train()
    assert trainer.evaluate()["eval_all/rows"] == 130


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window_share": 0.5}, "The rest need `tasks`"),
        ({"tasks": {"hint": 1}}, "needs some rows"),
        ({"window_share": 0.5, "tasks": {"hnit": 1}}, "Did you mean 'hint'"),
        ({"window_share": 0.5, "tasks": {"questions": 1}}, "Give `questions`"),
        ({"questions": "somewhere"}, "no weight for them"),
    ],
)
def test_bad_mixes_are_explained(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tiny.trainer(tiny.pcd(), tmp_path, **settings)
