"""A PCD among peft, evaluate, pipelines and notebooks."""

import datasets
import evaluate
import pytest
import torch
import transformers
from peft import PeftModel
from torch.testing import assert_close

import unweave
from unweave.core.subject.generation import pad
from unweave.pcd.data import Example, collate

import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 9), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_exported_adapter_is_the_decoder(kind, tmp_path):
    model = tiny.pcd(tiny.subject(kind))
    model.export_adapter(tmp_path / "lora")
    adapted = PeftModel.from_pretrained(tiny.subject(kind), tmp_path / "lora")
    assert_close(adapted(IDS).logits, model.decoder.head.logits(model.decoder(IDS)))
    model.save_pretrained(tmp_path / "whole")
    with pytest.raises(FileExistsError):
        model.export_adapter(tmp_path / "whole")


def test_a_forward_pass_gives_the_training_loss_however_it_is_padded():
    model, rows, labels = tiny.pcd(), [IDS[0, :5].tolist(), IDS[1].tolist()], IDS[:, :3].flip(0)
    examples = [
        Example(row, range(1, len(row)), answer=answer) for row, answer in zip(rows, labels.tolist(), strict=True)
    ]
    for side in ("left", "right"):
        ids, mask = pad(rows, side)
        output = model(input_ids=ids, attention_mask=mask, labels=labels)
        assert_close(output.loss, model.batch_loss(collate(examples, model.start_id))[0])
    assert output.logits.shape == (2, 4, tiny.VOCAB) and output.concept_ids.shape == (2, 9, 4)
    assert_close(model(input_ids=IDS[1:]).logits[0, 0], output.logits[1, 0])


def test_the_pipeline_takes_rows_datasets_and_positional_choices():
    model = tiny.pcd()
    pipe, choices = transformers.pipeline("concept-explanation", model=model), ["a", "b"]
    expected = [model.explain(text, "Which?", choices).probabilities for text in ("apple", "river")]
    rows = [{"text": text, "question": "Which?"} for text in ("apple", "river")]
    table = datasets.Dataset.from_list(rows)
    for given in (rows, table, table.to_pandas(), iter(rows)):
        assert [row["probabilities"] for row in pipe(given, choices=choices)] == [
            pytest.approx(p, rel=1e-4) for p in expected
        ]
    assert pipe("apple", "Which?", choices)["probabilities"] == expected[0]
    assert pipe(rows[0] | {"choices": choices})["probabilities"] == expected[0]
    with pytest.raises(ValueError, match="exactly one of"):
        pipe({"question": "Which?"})


def test_the_metrics_load_with_evaluate():
    accuracy, recall = (evaluate.load(unweave.METRICS[name]) for name in ("answer_accuracy", "concept_recall"))
    assert accuracy.compute(predictions=list("abab"), references=list("abbb"))["accuracy"] == 0.75
    assert recall.compute(predictions=[[1, 0], [0, 1]] * 4, references=list("ab") * 4)["concept_recall"] == 1


def test_a_result_is_one_line_and_its_html_is_escaped():
    result = tiny.pcd().explain("<b>apple", "Which?", ["<i>a", "<i>b"], evidence=1)
    assert len(repr(result)) < 100 and "&lt;i&gt;a" in result._repr_html_() and "<i>" not in result._repr_html_()
