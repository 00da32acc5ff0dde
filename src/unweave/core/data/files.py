"""Tables and documents, from wherever users keep them, through `datasets`."""

import glob
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Document = str | Sequence[int]

_TEXT = {"path": "text", "sample_by": "document", "encoding": "utf-8-sig"}
# Every cell stays text, so that 007 and NA are what they say.
_CSV = {"path": "csv", "encoding": "utf-8-sig", "converters": dict.fromkeys(range(1024), str), "index_col": False}
_CSV |= {"keep_default_na": False, "na_filter": False}
READERS: dict[str, dict[str, Any]] = {
    ".txt": _TEXT,
    ".md": _TEXT,
    ".jsonl": {"path": "json"},
    ".ndjson": {"path": "json"},
    ".json": {"path": "json"},
    ".csv": _CSV,
    ".tsv": _CSV | {"sep": "\t"},
    ".parquet": {"path": "parquet"},
}

# With fewer text files than this, a file is too large a share to hold out, so its passages are the documents.
FEW_FILES = 20
SPLIT = re.compile(r"(?:data/)?(train|validation|test)[-_./]")
PASSAGE = re.compile(r".{1000}[^\n]{0,3000}\S{0,100}\n*|.+", re.DOTALL)


def check_source(source: str | os.PathLike[str]) -> None:
    """Refuse what is neither on disk nor shaped like a Hub id. The Hub's own error would blame the id."""
    path = Path(source)
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", os.fspath(source)) and path.suffix.lower() not in READERS
    if not is_hub_id and not path.exists():
        raise FileNotFoundError(f"There is no file or folder {os.fspath(source)!r}.")


def load_splits(source: Any, config: str | None, streaming: bool | None) -> dict[str, list[Any]]:
    """Each split's tables, one for each kind of file. A source without splits is all "train"."""
    if isinstance(source, str | os.PathLike):
        import datasets  # takes a second, and lists and token ids don't need it

        check_source(source)
        if not (path := Path(source)).exists():
            source = datasets.load_dataset(os.fspath(source), config, streaming=streaming is not False)
        elif (path / "state.json").exists() or (path / "dataset_dict.json").exists():
            source = datasets.load_from_disk(path)
        else:
            splits: dict[str, list[Any]] = {}
            for (split, suffix), files in _files(path).items():
                splits.setdefault(split, []).append(_read(files, suffix, bool(streaming)))
            return splits
    if isinstance(source, Mapping):
        return {str(name): [table] for name, table in source.items()}
    if isinstance(source, Iterator):  # it is read more than once
        source = list(source)
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"A dataset is a Hub id, a path, or a collection of rows, not {source!r:.80}.")
    return {"train": [source]}


def choose_split(splits: dict[str, list[Any]], wanted: Sequence[str]) -> list[Any]:
    for name in wanted:
        if name in splits:
            return splits[name]
    raise ValueError(f"The dataset has no {wanted[0]!r} split. It has {list(splits)}.")


def _files(path: Path) -> dict[tuple[str, str], list[Path]]:
    """Data files by split and ending. A folder has splits if every file's path starts with the name of one."""
    found = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        inside = file.relative_to(path)
        hidden = any(part.startswith(".") or part == "README.md" for part in inside.parts)
        if file.suffix.lower() in READERS and not hidden and file.is_file() and file.stat().st_size:
            found[file] = SPLIT.match(inside.as_posix())
    if not found:
        raise ValueError(f"{path} holds no data. unweave reads files that end in {', '.join(READERS)}.")
    has_splits = all(found.values())
    groups: dict[tuple[str, str], list[Path]] = {}
    for file, split in found.items():
        groups.setdefault((split[1] if split and has_splits else "train", file.suffix.lower()), []).append(file)
    return groups


def _read(files: list[Path], suffix: str, streaming: bool) -> Any:
    import datasets

    names = [glob.escape(str(file.resolve())) for file in files]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Length of header")  # pandas would drop a long row's last cells
            table = datasets.load_dataset(**READERS[suffix], data_files=names, split="train", streaming=streaming)
    except (datasets.exceptions.DatasetGenerationError, ValueError) as error:
        where = files[0] if len(files) == 1 else f"a {suffix} file under {os.path.commonpath(files)}"
        raise ValueError(f"Could not read {where}: {error.__cause__ or error}") from error
    if READERS[suffix] is _TEXT and len(files) < FEW_FILES:
        return table.map(_passages, batched=True, batch_size=1)
    return table


def _passages(batch: dict[str, list[str]]) -> dict[str, list[str]]:
    return {"text": [passage for text in batch["text"] for passage in PASSAGE.findall(text)]}


def documents(table: Iterable[Any], column: str | None) -> Iterator[Document]:
    """The text or token ids in each row that has any. A row is a mapping, a string or token ids."""
    if hasattr(table, "iter"):  # ten times faster than asking `datasets` for each row
        table = (
            dict(zip(batch, values, strict=True))
            for batch in table.iter(256)
            for values in zip(*batch.values(), strict=True)
        )
    for row in table:
        document = row
        if isinstance(row, Mapping):
            column = column if column in row else _text_column(row, column)
            document = row[column]
            if column == "input_ids" and row.get("attention_mask") is not None:
                document = list(itertools.compress(document, row["attention_mask"]))
        document = document.tolist() if hasattr(document, "tolist") else document
        if isinstance(document, str):
            if document.strip():
                yield document.replace("\r\n", "\n")
        elif isinstance(document, list | tuple) and all(isinstance(id, int) for id in document[:1]):
            if document:
                yield document
        elif document is not None:
            raise ValueError(f"A document must be text or a list of token ids, not {document!r:.80}.")


def _text_column(row: Mapping[str, Any], wanted: str | None) -> str:
    names = {name.strip().lower(): name for name in row}
    for name in [wanted.lower()] if wanted else ["input_ids", "text"]:
        if name in names:
            return names[name]
    texts = [name for name, value in row.items() if isinstance(value, str) and not value.isdecimal()]
    if len(texts) == 1 and not wanted and texts[0].isidentifier():
        return texts[0]
    raise ValueError(
        f"Found no {wanted or 'text'!r} column among {list(row)}. Name the right one in `text_column`. "
        "A CSV file needs commas, and the column names in its first row."
    )
