"""Files and folders as people, Windows and spreadsheets save them."""

import bz2
import csv
import gzip
import io
import json
import lzma

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unweave.core.reading import readers
from unweave.core.reading.sources import Reading, Source
from unweave.pcd.questions.rows import load_questions

TEXTS = ["The café opened, and we went in.", '"Well," she said; it\'s late.', "Two\nlines", "007", "2024-01-05", "NA"]
TEXTS += ["'quoted'", "# no comment", "Images, text, video", '["a", "b"]']
ROWS = [{"id": f"a{i}", "text": text} for i, text in enumerate(TEXTS)]
CHAT = [{"role": "user", "content": "apple"}, {"role": "assistant", "content": "river"}]


def read(source, column=None, split="train", **reading):
    return list(Source(source, [split], Reading(**reading), column))


def table(rows=ROWS, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def lines(rows=ROWS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


FILES = {
    "commas.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "tabs.csv": table(delimiter="\t"),
    "quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "excel.CSV": "\ufeffsep=;\r\n" + table(delimiter=";") + ";\r\n;\r\n",
    "title.csv": "Reviews, March\n\n" + table(),
    "padded title.csv": "Text,\nExported:,2024\n,\n" + table(),
    "joined.csv": table(ROWS[:3]) + table(ROWS[3:]),
    "one column.csv": table([{"Text": text} for text in TEXTS]),
    "one column, no commas quoted.csv": table([{"text": text} for text in TEXTS], delimiter=";"),
    "another name.csv": "Reviews\n" + table([{"id": f"a{i}", "body": t} for i, t in enumerate(TEXTS)], delimiter="\t"),
    "pandas.csv": pd.DataFrame({"text": TEXTS}).to_csv(),
    "rows.jsonl": "\ufeff" + lines().replace("\n", "\r\n\r\n"),
    "lines.json": lines(),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "mixed.jsonl": lines([*ROWS[:2], {"id": "x"}, *({"content": text} for text in TEXTS[2:])]),
    "a.jsonl.gz": gzip.compress(lines().encode()),
    "a.json.zst": zstd(lines(ROWS[:3])) + zstd(lines(ROWS[3:])),
    "a.csv.bz2": bz2.compress(table().encode()),
    "a.jsonl.xz": lzma.compress(lines().encode()),
    "a.xlsx": workbook([["Notes"]], [["Reviews"], [], ["id", "Text"], *(list(row.values()) for row in ROWS)]),
}


@pytest.mark.parametrize("name", FILES)
def test_text_stays_as_typed(name, tmp_path):
    file = write(tmp_path / name, FILES[name])
    assert read(file) == read(file, streaming=True) == TEXTS


def test_tables_in_memory_and_in_arrow_files(tmp_path):
    frame = pd.DataFrame([*ROWS, {"id": "gap"}])
    frame.to_feather(tmp_path / "pandas.arrow")
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "saved")
    sources = (frame, frame["text"], pa.Table.from_pylist(ROWS), tmp_path / "pandas.arrow", f"{tmp_path}/saved/*.arrow")
    assert [read(source) for source in sources] == [TEXTS] * 5


@given(
    st.lists(st.text("ab ,;\t|\"'#\n", min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;"), st.booleans()
)
def test_any_text_survives_a_csv_file(tmp_path_factory, texts, delimiter, has_ids):
    rows = [({"id": i} if has_ids else {}) | {"text": text} for i, text in enumerate(texts)]
    assert read(write(tmp_path_factory.getbasetemp() / "any.csv", table(rows, delimiter=delimiter))) == texts


@pytest.mark.parametrize("texts", [['"Hello there', "apple", 'size 5"'], ['"Hi" she said', "apple"], ['"Go"', "a"]])
def test_a_tsv_cell_may_start_with_a_quote(texts, tmp_path):
    assert read(write(tmp_path / "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))) == texts


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_then_read(name, encoding, tmp_path):
    text = {"a.csv": table(), "a.jsonl": lines(), "a.txt": "\n".join(TEXTS)}[name]
    file = write(tmp_path / name, text.encode(encoding))
    with pytest.raises(ValueError, match=f"{name} is not UTF-8.*--encoding"):
        read(file)
    assert read(file, encoding=encoding) == read(write(tmp_path / "clean" / name, text))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,apple\n2,river, stone\n", "a.csv: line 3: it has 3 cells"),
        ("a.csv", 'id,text\n1,"apple\n2,river\n', "a.csv: line 3: unexpected end"),
        ("a.csv", "text,Text\na,b\n", "two columns named 'text'"),
        ("a.csv", "It rained all day in May, so we stayed in.\nThen it stopped, and we did not.\n", "no row of column"),
        ("a.csv", "It rained all day in May and June.\nYes\nThen it stopped.\n", "no row of column"),
        ("a.csv", "title,body\nOn rain,It rained\n", r"a.csv.*any of \['title', 'body'\]"),
        ("a.jsonl", lines([{"title": "On rain", "body": None}] * 200), r"any of \['title', 'body'\]"),
        ("a.jsonl", lines([{"id": "a1", "url": "a b"}] * 2), "no 'text' column"),
        ("a.jsonl", lines([{"chosen": CHAT, "rejected": CHAT}] * 2), r"any of \['chosen', 'rejected'\]"),
        ("a.jsonl", lines() + '{"text": "cut', "a.jsonl: line 11 is not JSON"),
        ("a.jsonl", lines([{"messages": CHAT}, {"messages": [{"role": "x", "content": ""}]}]), "a.jsonl: Row 2"),
        ("a.jsonl.gz", FILES["a.jsonl.gz"][:-20], "Could not read .*a.jsonl.gz"),
        ("a.jsonl.zst", zstd(lines())[:-20], "Could not read .*a.jsonl.zst"),
        ("a.xlsx", workbook([["text"], ["a"]], [["text"], ["b"]]), "needs one sheet.*has 2"),
        ("a.xlsx", table(), "is no workbook"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(name, content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(write(tmp_path / name, content))


@pytest.mark.parametrize(
    "row",
    [
        {"id": "a1", "messages": CHAT},
        {"source": "web", "prompt": "apple", "messages": CHAT},
        {"title": "On apples", "dialogue": CHAT},
        {"id": "a1", "conversations": [{"from": "human", "value": "apple"}, {"from": "gpt", "value": "river"}]},
        {"prompt": "apple", "completion": "river"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"instruction": "apple", "input": "", "output": "river"},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "apple"}], "name": None}, CHAT[1]]},
    ],
)
def test_chat_rows_are_chats(row, tmp_path):
    as_csv = write(tmp_path / "a.csv", pd.DataFrame([row] * 2).to_csv(index=False))
    assert read([row] * 2) == read(write(tmp_path / "a.jsonl", lines([row] * 2))) == read(as_csv) == [CHAT] * 2


def test_a_column_that_starts_empty_is_not_passed_over(tmp_path):
    rows = [{"url": "https://example.org/a", "content": text} for text in [None] * 150 + TEXTS]
    assert read(write(tmp_path / "a.jsonl", lines(rows))) == TEXTS


@pytest.mark.parametrize("others", [{"tags": ["a", "b"], "score": 0.5}, {"doc_id": "a1", "meta": {"lang": "en"}}])
@pytest.mark.parametrize("name", ["body", "source"])
def test_the_only_column_of_text_is_read_under_any_name(name, others, tmp_path):
    text = "The river runs under the garden wall, and on to the sea."
    assert read(write(tmp_path / "a.jsonl", lines([others | {name: text}] * 2))) == [text] * 2


def test_long_rows_and_long_files(tmp_path, monkeypatch):
    text = "apple river\n" * 110_000
    rows = [{"text": "a"}, {"text": text}]
    assert read(write(tmp_path / "a.jsonl", lines(rows))) == read(write(tmp_path / "a.csv", table(rows))) == ["a", text]
    passages = read(write(tmp_path / "a.txt", text))
    monkeypatch.setattr(readers, "_BLOCK", 2**30)
    assert passages == read(tmp_path / "a.txt") and "".join(passages) == text


def folder(root, *names):
    """Each file holds its own name."""
    for name in names:
        text = name if ".txt" in name or name.endswith(".md") else lines([{"text": name}] * 2)
        write(root / name, gzip.compress(text.encode()) if name.endswith(".gz") else text)
    return root


@pytest.mark.parametrize(
    ("trained", "others"),
    [
        (["train.jsonl"], ["dev.jsonl", "test.jsonl"]),
        (["train.jsonl"], ["test.jsonl", "extra.jsonl"]),
        (["corpus.jsonl"], ["Test.jsonl"]),
        (["en/wiki.train.txt"], ["en/wiki.valid.txt", "en/wiki.test.txt"]),
        (["training/a.txt"], ["eval/a.txt", "unsup/a.txt"]),
        (["a.txt", "b.txt", "blood test.txt", "c.txt", "the train.txt"], []),
        (["dev_blog.jsonl"], []),
        (["0.jsonl.gz", "1.jsonl.gz"], ["LICENSE.txt", "readme.txt", "CHANGES.md", "metadata.json", "notes.txt"]),
        (["a.txt", "notes.txt"], ["LICENSE.md", ".hidden/a.txt", "__MACOSX/a.txt"]),
        (["a.txt"], ["out/checkpoint-2/a.json", "old/model.safetensors", "old/a.json", "run.json", "config.json"]),
    ],
)
def test_what_a_folder_trains_on(trained, others, tmp_path):
    assert list(dict.fromkeys(read(folder(tmp_path, *trained, *others)))) == trained


def test_links_globs_and_lists_of_names(tmp_path):
    data = folder(tmp_path / "data", "a.txt")
    (data / "linked").symlink_to(folder(tmp_path / "elsewhere", "b.txt"))
    (data / "loop").symlink_to(data)
    names = [str(data / "a.txt"), data / "linked" / "b.txt"]
    assert read(data) == read(names) == read(f"{tmp_path}/[de]*/*.txt") == read({"train": names}) == ["a.txt", "b.txt"]
    for missing in (["first.txt", "second.txt"], f"{tmp_path}/*.csv"):
        with pytest.raises(FileNotFoundError, match="no file or folder"):
            read(missing)


QUESTIONS = [
    {"messages": text, "question": '{"a": 1}', "answer": "007", "choices": '["007", "1.10"]'}
    for text in [*TEXTS, '[{"a": 1}]', '["broken']
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "Questions\n" + table(QUESTIONS, delimiter=";").replace("answer", " Answer")),
        ("q.csv", table([row | {"choices": ["007", "1.10"]} for row in QUESTIONS])),
        ("q.jsonl.gz", gzip.compress(lines(QUESTIONS).encode())),
        ("q.xlsx", workbook([list(QUESTIONS[0]), *(list(row.values()) for row in QUESTIONS)])),
    ],
    ids=["title", "python lists", "compressed", "workbook"],
)
def test_question_files_stay_as_typed(name, content, tmp_path):
    found = load_questions(write(tmp_path / name, content), "test", whole=True)
    assert [row.messages for row in found] == [[{"role": "user", "content": row["messages"]}] for row in QUESTIONS]
    assert {(row.question, row.answer, *row.choices) for row in found} == {('{"a": 1}', "007", "007", "1.10")}


def test_synthsys_names_become_words():
    values = {"GlutenFree": "gluten free", "low_carb": "low carb", "USCitizen": "US citizen", "New York": "New York"}
    rows = [{"attr_class": "DietaryNeeds", "attr": value, "system_prompt": "a", "user_prompt": "b"} for value in values]
    found = load_questions(rows, "train", whole=True)
    assert [row.answer for row in found] == list(values.values()) and set(found[0].choices) == set(values.values())
    assert found[0].question.endswith("the user's dietary needs?")
