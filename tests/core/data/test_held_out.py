"""A run records what it trained on, and nothing else is called held out."""

import json
import shutil

import datasets
import pytest
from torch.testing import assert_close

from _unweave_launcher import main
from unweave.core.data.corpus import Corpus
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.record import TEXT_RECORD
from unweave.pcd.questions.rows import load_questions
from unweave.pcd.training.trainer import PCDTrainer

import tiny

# Each document repeats one token, so that a window tells where it came from.
DOCUMENTS = [[id] * 12 for id in range(5, tiny.VOCAB)]
SMALL = "--num_concepts 32 --k 4 --prefix_length 2 --middle_length 3 --suffix_length 3 --max_steps 2 --eval_windows 8"


def write(file, documents, column="input_ids"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps({column: document}) + "\n" for document in documents))
    return str(file)


def held_out(model, **settings):
    return set(Corpus(model, DataArguments(**settings), 12, []).held_out(999)[:, 0].tolist())


def trained(folder, data, **settings):
    """A model that has met all its training documents, saved and loaded, and those documents."""
    trainer = tiny.trainer(tiny.pcd(), folder, data, max_steps=1, **settings)
    trainer.train()
    trainer.model.save_pretrained(folder / "saved")
    seen = set(next(trainer.corpus.batches(2 * len(DOCUMENTS), 0))[:, -1].tolist())
    return type(trainer.model).from_pretrained(folder / "saved", subject=tiny.subject()), seen


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("streaming", [False, True])
def test_only_unseen_documents_are_held_out_however_they_are_read(streaming, is_recorded, tmp_path):
    data = write(tmp_path / "a.jsonl", DOCUMENTS)
    model, seen = trained(tmp_path, data, streaming=streaming, dataloader_num_workers=int(streaming and is_recorded))
    if not is_recorded:  # as in format 1
        del model.run.stages[0][TEXT_RECORD]
    for settings in ({"dataset": data}, {"dataset": data, "streaming": True}, {"eval_dataset": data}):
        found = held_out(model, **settings)
        assert found and not found & seen
    other = Corpus(model, DataArguments(dataset=write(tmp_path / "b.jsonl", DOCUMENTS[::-1])), 12, [])
    assert other.is_known_held_out == is_recorded
    assert not is_recorded or not set(other.held_out(999)[:, 0].tolist()) & seen


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_dataset_that_was_trained_on_whole_has_nothing_held_out(is_recorded, tmp_path):
    data, other = write(tmp_path / "a.jsonl", DOCUMENTS[:50]), write(tmp_path / "b.jsonl", DOCUMENTS[50:60])
    model, _ = trained(tmp_path, data, eval_dataset=other)
    if not is_recorded:
        del model.run.stages[0][TEXT_RECORD]
    assert held_out(model, dataset=data, eval_dataset=other) == set(range(55, 65))
    with pytest.raises(ValueError, match="was trained on this text"):
        held_out(model, dataset=data)
    with pytest.raises(ValueError, match="was trained on this text"):
        tiny.trainer(model, tmp_path, data).check_data()


def test_a_file_that_was_trained_on_whole_is_known_in_passages(tmp_path):
    for i, text in enumerate(tiny.texts(21, 500)):
        (tmp_path / f"{i}.txt").write_text(text)
    model = tiny.pcd()
    tiny.trainer(model, tmp_path / "out", tmp_path, eval_dataset=str(tmp_path / "0.txt"), max_steps=1).train()
    assert held_out(model, eval_dataset=str(tmp_path / "0.txt"))
    with pytest.raises(ValueError, match="was trained on this text"):
        held_out(model, eval_dataset=str(tmp_path / "1.txt"))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("place", ["data/kept.jsonl", "copy.jsonl"])
def test_eval_dataset_is_left_out_of_training(place, streaming, tmp_path):
    write(tmp_path / "data" / "a.jsonl", DOCUMENTS[:50]), write(tmp_path / "data" / "kept.jsonl", DOCUMENTS[50:60])
    kept = write(tmp_path / place, DOCUMENTS[50:60])
    _, seen = trained(tmp_path, tmp_path / "data", eval_dataset=kept, streaming=streaming)
    assert seen == set(range(5, 55))


@pytest.mark.parametrize("name", ["a.jsonl", "copy.jsonl"])
def test_one_dataset_given_twice_is_split(name, tmp_path):
    data, again = write(tmp_path / "a.jsonl", DOCUMENTS[:60]), write(tmp_path / name, DOCUMENTS[:60])
    model, seen = trained(tmp_path, data, eval_dataset=again)
    assert len(seen) == 57 and held_out(model, dataset=data, eval_dataset=again) == set(range(5, 65)) - seen


def test_each_dataset_gets_its_own_config_and_column(monkeypatch):
    asked = {}

    def load_dataset(name, config, streaming):
        asked[name] = config
        return {"train": [{"body" if name == "user/a" else "text": text, "title": "x"} for text in tiny.texts(5)]}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    settings = {"dataset": "user/a", "dataset_config": "en", "eval_dataset": "user/b", "text_column": "body"}
    assert held_out(tiny.pcd(), **settings) and asked == {"user/a": "en", "user/b": None}
    assert held_out(tiny.pcd(), **settings, eval_dataset_config="de") and asked == {"user/a": "en", "user/b": "de"}


@pytest.mark.parametrize("streaming", [False, True])
def test_a_run_resumes_on_moved_text_and_not_on_changed_text(streaming, tmp_path):
    def run(data, checkpoint=None):
        trainer = tiny.trainer(tiny.pcd(), tmp_path, data, streaming=streaming, save_strategy="steps", save_steps=2)
        trainer.train(checkpoint)
        return trainer.model

    whole = run(write(tmp_path / "a.jsonl", DOCUMENTS))
    resumed = run(shutil.copy(tmp_path / "a.jsonl", tmp_path / "b.jsonl"), tmp_path / "checkpoint-2")
    assert_close(resumed.own_weights(), whole.own_weights(), rtol=0, atol=0)
    assert resumed.run.stages[0][TEXT_RECORD] == whole.run.stages[0][TEXT_RECORD]
    with pytest.raises(ValueError, match=r"text .*has changed"):
        run(write(tmp_path / "a.jsonl", DOCUMENTS[20:]), tmp_path / "checkpoint-2")


def test_the_card_names_the_text_of_its_figures(tmp_path):
    trainer = tiny.trainer(tiny.pcd(), tmp_path, write(tmp_path / "first.jsonl", DOCUMENTS[:50]), max_steps=1)
    trainer.train()
    other = write(tmp_path / "other.jsonl", DOCUMENTS[50:])
    for data, name in ((None, "first.jsonl"), (other, "other.jsonl"), (DOCUMENTS[50:], "given in memory")):
        trainer.evaluate(data)
        trainer.model.save_pretrained(tmp_path / "saved")
        card = (tmp_path / "saved" / "README.md").read_text()
        assert f"## Held-out figures\n\nText: {name}." in card and f"name: {name}" in card and TEXT_RECORD not in card


def test_chats_are_trained_on_through_the_template_and_the_run_says_so(tmp_path, capsys):
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "river"}] for text in tiny.texts(20, 9)
    ]
    rows = "".join(json.dumps({"id": f"a{i}", "messages": chat}) + "\n" for i, chat in enumerate(chats))
    (tmp_path / "train.jsonl").write_text(rows), (tmp_path / "test.jsonl").write_text(rows)
    trainer = tiny.trainer(tiny.pcd(), tmp_path / "out", tmp_path, max_steps=1)
    trainer.train()
    ids = trainer.model.tokenizer.apply_chat_template(chats[0])["input_ids"][1:]
    assert trainer.corpus.train_windows.tokens[: len(ids)].tolist() == ids
    said = capsys.readouterr().err
    facts = ["files: train.jsonl", "train, and not test", "column: messages", "training: 19 doc", "held out: 1 doc"]
    assert all(fact in said for fact in [*facts, f"opens with: '<|user|>\\n{chats[0][0]['content']}<|end|>"])


def test_ids_of_another_tokenizer_are_refused_or_shown(tmp_path, capsys):
    model, texts = tiny.pcd(), tiny.texts(20)
    own = model.chat.encode(texts)
    foreign = [[5 + 7 * id % 400 for id in row] for row in own]
    for ids in (own, foreign):
        tiny.trainer(model, tmp_path, ids, max_steps=0).train()
        assert repr(model.tokenizer.decode(ids[0][:48])) in capsys.readouterr().err
    tiny.trainer(model, tmp_path, [{"text": a, "input_ids": b} for a, b in zip(texts, own, strict=True)]).train()
    for rows in ([{"text": texts[0], "input_ids": row} for row in foreign], [[2**40] * 20, *own]):
        with pytest.raises(ValueError, match="another tokenizer's"):
            tiny.trainer(model, tmp_path, rows).train()


@pytest.mark.parametrize("changed", ["dataset", "questions", "checkpoint"])
def test_a_recipe_does_not_skip_a_stage_whose_inputs_changed(changed, subject_folder, tmp_path):
    def write_inputs(seed=None):
        texts = {name: tiny.texts(40, 12, int(name == seed)) for name in ("dataset", "questions")}
        write(tmp_path / "data" / "a.jsonl", texts["dataset"], "text")
        rows = ({"messages": text, "question": "Which?", "answer": "apple"} for text in texts["questions"])
        (tmp_path / "data" / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
        tiny.pcd(subject_folder, trained=seed == "checkpoint").save_pretrained(tmp_path / "start")

    write_inputs()
    stage = f"{{questions: {tmp_path}/data/q.jsonl, tasks: {{questions: 1}}, max_steps: 1, eval_windows: 2}}"
    (tmp_path / "recipe.yaml").write_text(f"checkpoint: {tmp_path}/start\nstages: {{finetune: {stage}}}")
    command = f"pcd run --config {tmp_path}/recipe.yaml --dataset {tmp_path}/data --output_dir {tmp_path}/data/out"
    command += " --prefix_length 2 --middle_length 3 --suffix_length 3"
    main(command.split()), main(command.split())
    write_inputs(changed)
    with pytest.raises(SystemExit, match=f"the {changed} has changed"):
        main(command.split())


def test_eval_questions_are_used_whole_less_those_that_were_trained_on(tmp_path):
    def questions(name, texts):
        rows = ({"messages": text, "question": "Which?", "answer": "a", "choices": ["a", "b"]} for text in texts)
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    texts = tiny.texts(170, 4)
    settings = {"questions": questions("a.jsonl", texts[:20]), "tasks": {"questions": 1}, "window_share": 0.5}
    trainer = tiny.trainer(tiny.pcd(), tmp_path, eval_questions=questions("b.jsonl", texts), max_steps=1, **settings)
    trainer.train()
    trainer.evaluate()
    trained_on = len(load_questions(settings["questions"], "train"))
    assert 0 < trained_on < 20 and trainer.model.run.metrics["groups"]["all"]["rows"] == 170 - trained_on


def test_a_failed_evaluation_loses_no_training(subject_folder, tmp_path, monkeypatch):
    data = write(tmp_path / "a.jsonl", DOCUMENTS)
    command = f"pcd pretrain --subject {subject_folder} --dataset {data} --output_dir {tmp_path}/out {SMALL}"
    command = [*command.split(), "--save_strategy", "no"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PCDTrainer, "measure", lambda *_: 1 / 0)
        main(command)
    weights = (tmp_path / "out" / "model.safetensors").read_bytes()
    monkeypatch.setattr(PCDTrainer, "train", None)
    main(command)
    assert weights == (tmp_path / "out" / "model.safetensors").read_bytes()
    assert "suffix_loss" in json.loads((tmp_path / "out" / "run.json").read_text())["metrics"]
    with pytest.raises(SystemExit, match="holds a finished run"):
        main(command)


def test_no_steps_means_no_steps(tmp_path):
    trainer = tiny.trainer(tiny.pcd(), tmp_path, max_steps=0)
    assert trainer.train().global_step == trainer.state.global_step == trainer.model.run.stages[0]["max_steps"] == 0


@pytest.mark.parametrize("name", ["per_device_train_batch_size", "gradient_accumulation_steps", "eval_windows"])
def test_a_size_that_cannot_fit_is_refused_by_name(name, make, tmp_path):
    trainer = tiny.trainer(make(), tmp_path, **{name: 10**12})
    trainer = type(trainer)(trainer.model, trainer.args)
    trainer.args.sample_tokens = 100
    with pytest.raises(ValueError, match=f"would take at least .* {name}"):
        trainer.check_data()
