import csv
import itertools
import json

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unweave.core.data import sampling
from unweave.core.data.corpus import Corpus
from unweave.core.data.tokens import token_ids
from unweave.core.data.windows import Windows
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.record import PASSAGE
from unweave.core.reading.sources import Reading, Source
from unweave.core.subject.generation import _draw

import tiny

TEXTS = tiny.texts(40, 30)


@pytest.fixture(scope="module")
def model():
    return tiny.pcd()


def corpus(model, train=None, held_out=None, **settings):
    return Corpus(model, DataArguments(**settings), 8, [0], train, held_out)


def rows(source, count=5, **sharding):
    return [row for batch in itertools.islice(source.batches(4, 0, **sharding), count) for row in batch.tolist()]


def write(kind, folder):
    path = folder / f"corpus [1].{kind.partition('-')[0]}"
    if kind == "jsonl":
        path.write_text("".join(json.dumps({"id": "a", "text": text}) + "\n" for text in [*TEXTS, None, " "]))
    elif kind.startswith("csv"):
        with path.open("w", newline="", encoding="utf-8-sig" if kind == "csv-excel" else "utf-8") as file:
            csv.writer(file).writerows([["Text", "n"], *([text, 1] for text in TEXTS), ["", ""]])
    elif kind == "parquet":
        datasets.Dataset.from_dict({"body": TEXTS}).to_parquet(path)
    elif kind == "saved":
        datasets.Dataset.from_dict({"text": TEXTS}).save_to_disk(path := folder / "saved")
    else:
        for i, text in enumerate(TEXTS):
            (folder / f"{i:02}.txt").write_text(text, encoding="utf-8-sig")
        (folder / "README.md").write_text("About this corpus")
        return folder
    return path


@pytest.mark.parametrize("kind", ["jsonl", "csv", "csv-excel", "parquet", "saved", "folder"])
def test_every_format_gives_the_same_windows(model, kind, tmp_path):
    found, expected = corpus(model, write(kind, tmp_path)), corpus(model, TEXTS)
    assert rows(found) == rows(expected)
    assert torch.equal(found.held_out(99), expected.held_out(99))


def test_a_folders_test_split_is_not_trained_on(model, tmp_path):
    for name, id in (("train", 7), ("test", 9)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"input_ids": [id] * 8}))
    source = corpus(model, tmp_path, tmp_path)
    assert rows(source, 1) == [[0] + [7] * 8] * 4 and source.held_out(9).tolist() == [[0] + [9] * 8]


def test_one_text_file_is_split_into_passages(model, tmp_path):
    (tmp_path / "unix.txt").write_bytes("\n".join(TEXTS).encode())
    (tmp_path / "windows.txt").write_bytes("\r\n".join(TEXTS).encode("utf-8-sig"))
    unix, windows = (corpus(model, tmp_path / name) for name in ("unix.txt", "windows.txt"))
    assert rows(unix) == rows(windows) and len(unix.held_out(99))


@given(st.lists(st.sampled_from(["word ", "\n", "\n\n", "x" * 900, "漢字 " * 400])).map("".join))
def test_passages_lose_nothing(text):
    assert "".join(PASSAGE.findall(text)) == text


@given(st.lists(st.integers(1, 30), max_size=12), st.integers(1, 9), st.integers(0, 9))
def test_windows_never_overlap_or_leave_a_long_document(sizes, length, seed):
    documents = [np.arange(size, dtype=np.int32) + 100 * i for i, size in enumerate(sizes)]
    windows = list(Windows(documents, length, [-1]).shuffled(seed))
    tokens = [token for window in windows for token in window if token >= 0]
    short = sum(size + 1 for size in sizes if size < length)
    assert len(windows) == sum(size // length for size in sizes) + short // length
    assert len(tokens) == len(set(tokens)) and all(len(window) == length for window in windows)
    for window in windows:
        if any(token >= 0 and sizes[token // 100] >= length for token in window):
            assert (np.diff(window) == 1).all()


@pytest.mark.parametrize("streaming", [False, True])
def test_held_out_documents_and_ranks_do_not_overlap(model, streaming):
    """Each document repeats one token, and stands twice in the corpus."""
    table = datasets.Dataset.from_dict({"input_ids": [[id] * 8 for id in range(5, tiny.VOCAB)] * 2})
    source = corpus(model, table.to_iterable_dataset() if streaming else table)
    assert source.is_stream == streaming
    held, trained = set(source.held_out(99)[:, 1].tolist()), {row[1] for row in rows(source, 500)}
    assert held and not held & trained and len(held | trained) == tiny.VOCAB - 5

    table = table.select(range(400))
    source = corpus(model, table.to_iterable_dataset() if streaming else table)
    first, second = ({row[1] for row in rows(source, 40, rank=rank, ranks=2)} for rank in (0, 1))
    assert len(first) == len(second) == 160 and not first & second


def test_a_given_held_out_set_is_used_whole(model):
    splits = datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"input_ids": [[id] * 8] * 3}) for name, id in (("train", 7), ("test", 9))}
    )
    source = corpus(model, splits, splits)
    assert source.held_out(99).tolist() == [[0] + [9] * 8] * 3 and rows(source, 1) == [[0] + [7] * 8] * 4


def test_padding_in_token_ids_is_dropped(model):
    padded = [{"input_ids": [1, 1, *range(i, i + 8)], "attention_mask": [0, 0] + [1] * 8} for i in range(5, 30)]
    assert rows(corpus(model, padded)) == rows(corpus(model, torch.arange(5, 30)[:, None] + torch.arange(8)))


def test_a_column_of_ids_is_not_taken_for_text_and_one_huge_line_is_split(tmp_path):
    with pytest.raises(ValueError, match="Found no 'text' column"):
        list(Source([{"id": "0"}], ["train"], Reading(), None))
    (tmp_path / "line.txt").write_text("apple river " * 100_000)
    found = list(Source(tmp_path / "line.txt", ["train"], Reading(), None))
    assert "".join(found) == "apple river " * 100_000 and max(map(len, found)) < 5000


def test_a_long_text_gets_the_tokens_that_it_would_get_whole(model):
    text = "\n".join(tiny.texts(400))
    assert len(text) > 2 * 65536 and token_ids(model, ["apple", text])[1].tolist() == model.chat.encode([text])[0]


def test_draws_follow_the_distribution_and_survive_rounding():
    logits = torch.full((4000, 700), -torch.inf)
    logits[:, [3, 300, 699]] = torch.tensor([0.2, 0.5, 0.3]).log()
    drawn, again = (_draw(x, [torch.Generator().manual_seed(0)], None) for x in (logits, logits * (1 + 1e-5)))
    assert drawn.bincount()[[3, 300, 699]].tolist() == pytest.approx([800, 2000, 1200], abs=100)
    assert torch.equal(drawn, again)


def test_batches_that_share_a_pass_get_the_text_that_they_get_alone(model):
    together, first, second = (sampling._sample(model.subject, model.chat, seeds, 6, 8) for seeds in ([0, 2], [0], [2]))
    assert np.array_equal(together, np.concatenate([first, second])) and not np.array_equal(first, second)


def test_another_template_samples_another_corpus(model):
    other = tiny.pcd(template=tiny.CHAT.replace("|>\n{{", "|>tiger{{"))
    assert rows(corpus(other, sample_tokens=200)) != rows(corpus(model, sample_tokens=200))


def test_the_subject_samples_a_corpus_once(model, monkeypatch):
    first = corpus(model, sample_tokens=2000)
    drawn, held = rows(first), first.held_out(16).tolist()
    assert not any(row in held for row in rows(first, 64))
    assert not {token for row in drawn for token in row[1:]} & model.chat.special_ids
    monkeypatch.setattr(sampling, "_sample", None)
    assert rows(corpus(model, sample_tokens=2000)) == drawn


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (["apple"], ValueError, "too little text"),
        ([], ValueError, "too little text"),
        ([{"a": "x", "b": "y"}], ValueError, r"no 'text' column among \['a', 'b'\]"),
        ([[5, 9999]], ValueError, "Token id 9999 is outside"),
        ([3.5], ValueError, "must be text or a list of token ids"),
        ("missing/corpus.txt", FileNotFoundError, "no file or folder"),
    ],
)
def test_bad_data_is_explained(model, source, error, message):
    with pytest.raises(error, match=message):
        rows(corpus(model, source))
