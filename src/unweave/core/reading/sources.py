"""A dataset, however it was given, as splits of tables; and one split as documents."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.columns import KNOWN_COLUMNS, Columns, choose_columns, documents
from unweave.core.reading.files import absolute, as_path, files_checksum, is_local, list_files
from unweave.core.reading.grids import column_key
from unweave.core.reading.readers import TEXT_KINDS, kind_of, read_rows, read_text
from unweave.core.reading.record import Document
from unweave.core.retry import resumed, retried

IN_MEMORY = "given in memory"
# With fewer text files than this, a file is too large a share to hold out, so its passages are the documents.
FEW_FILES = 20


@dataclass
class Table:
    """Rows that can be read again and again."""

    rows: Callable[[], Iterable[Any]]
    is_stream: bool
    files: Sequence[Path] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows())


@dataclass
class Splits:
    tables: dict[str, list[Table]]
    left_out: Sequence[Path] = ()  # files in a folder that are not data

    def choose(self, wanted: Sequence[str]) -> str:
        if present := [name for name in wanted if name in self.tables]:
            return present[0]
        raise ValueError(f"The dataset has no {wanted[0]!r} split. It has {list(self.tables)}.")


@dataclass
class Reading:
    """How to read a dataset."""

    config: str | None = None
    streaming: bool | None = None
    encoding: str | None = None
    columns: Collection[str] = KNOWN_COLUMNS  # the names by which a header is known
    without: Collection[Path] = field(default_factory=tuple)  # resolved paths


def load_splits(source: Any, reading: Reading) -> Splits:
    """A source without splits is all "train"."""
    if isinstance(source, str | os.PathLike):
        return _named_splits(source, reading)
    if isinstance(source, Mapping):
        parts = {str(name): load_splits(part, reading) for name, part in source.items()}
        return Splits({name: part.tables[part.choose([name, "train"])] for name, part in parts.items()})
    if isinstance(source, Iterator):  # it is read more than once
        source = list(source)
    if isinstance(source, list | tuple) and source and all(map(_is_file_name, source)):
        return _file_splits(source, reading)
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"A dataset is a Hub id, a path, or a collection of rows, not {source!r:.80}.")
    return Splits({"train": [Table(functools.partial(_rows_of, source), not hasattr(source, "__len__"))]})


def local_files(source: Any) -> list[Path]:
    """The data files of a path or a glob, in all its splits. Any other source has none."""
    if not isinstance(source, str | os.PathLike) or not is_local(source):
        return []
    return [file.resolve() for files in list_files([source]).splits.values() for file in files]


def source_checksum(source: str) -> int | None:
    """Of the bytes of a file, or of a dataset on disk. A Hub id has none."""
    files = [Path(source)] if os.path.isfile(source) else local_files(source)  # noqa: PTH113
    return files_checksum(files) if files else None


def _is_file_name(item: Any) -> bool:
    if not isinstance(item, str) or len(item) > 1000 or "\n" in item:
        return isinstance(item, os.PathLike)
    if kind_of(Path(item)):
        return " " not in item or os.path.exists(item)  # noqa: PTH110
    return os.sep in item and len(item) > 3 and os.path.exists(item)  # noqa: PTH110


def _named_splits(source: str | os.PathLike[str], reading: Reading) -> Splits:
    path = as_path(source)
    is_saved = (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow")))
    if is_local(source) and not is_saved:
        has_config = reading.config and (path / reading.config).is_dir()  # as in a clone of a Hub dataset
        return _file_splits([path / str(reading.config) if has_config else source], reading)
    import datasets  # takes a second, and files and lists don't need it

    if not is_saved:
        loaded = datasets.load_dataset(os.fspath(source), reading.config, streaming=reading.streaming is not False)
        return load_splits(loaded, reading)
    splits = load_splits(datasets.load_from_disk(path), reading)
    for (table,) in splits.tables.values():
        table.is_stream = bool(reading.streaming)
    return splits


def _file_splits(sources: Sequence[str | os.PathLike[str]], reading: Reading) -> Splits:
    listing = list_files(sources, reading.without)
    return Splits({name: _file_tables(files, reading) for name, files in listing.splits.items()}, listing.left_out)


def _file_tables(files: list[Path], reading: Reading) -> list[Table]:
    """A table for each file. Text files of one kind make one table together."""
    groups: dict[str | None, list[Path]] = {}
    for file in files:
        groups.setdefault(kind_of(file), []).append(file)
    tables, is_stream = [], bool(reading.streaming)
    for kind, group in groups.items():
        if kind in TEXT_KINDS:
            tables.append(Table(functools.partial(_texts, group, reading.encoding), is_stream, group))
        else:
            read = functools.partial(read_rows, encoding=reading.encoding, columns=reading.columns)
            tables += [Table(functools.partial(read, file), is_stream, [file]) for file in group]
    return tables


def _texts(files: list[Path], encoding: str | None) -> Iterator[str]:
    for file in files:
        yield from read_text(file, encoding, in_passages=len(files) < FEW_FILES)


def _rows_of(table: Any) -> Iterable[Any]:
    if hasattr(table, "itertuples"):  # pandas, which would iterate over the columns' names
        cells = table.astype(object).where(table.notna(), None)
        return (dict(zip(cells.columns, row, strict=True)) for row in cells.itertuples(index=False, name=None))
    if hasattr(table, "to_batches"):  # pyarrow
        return (row for batch in table.to_batches(256) for row in batch.to_pylist())
    if hasattr(table, "iter"):  # ten times faster than asking `datasets` for each row
        gives_frames = getattr(table, "format", {}).get("type") in ("pandas", "arrow", "polars")
        batches = (table.with_format(None) if gives_frames else table).iter(256)
        return (dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True))
    return table


class Source:
    """The documents of one split: the first of `splits` that the dataset has."""

    def __init__(
        self, source: Any, splits: Sequence[str], reading: Reading, column: str | None, needs_column: bool = True
    ) -> None:
        reading.columns = {*reading.columns, column_key(column)} if column else reading.columns
        self._splits = load_splits(source, reading)
        self.split = self._splits.choose(splits)
        self.tables = self._splits.tables[self.split]
        self.files = [file for table in self.tables for file in table.files]
        self.is_stream = any(table.is_stream for table in self.tables)
        self.name = absolute(source) if isinstance(source, str | os.PathLike) else IN_MEMORY
        origin = id(source) if self.name == IN_MEMORY else self.name
        # Two sources with one identity give the same documents.
        self.identity: list[Any] = [file.resolve() for file in self.files] or [origin, reading.config, self.split]
        self._choose = functools.partial(choose_columns, wanted=column, required=needs_column)
        self._columns: dict[int, Columns] = {}

    def __iter__(self) -> Iterator[Document]:
        for index, table in enumerate(self.tables):
            try:
                if index not in self._columns:
                    self._columns[index] = retried(functools.partial(self._choose, table))
                read = functools.partial(documents, table, self._columns[index])
                yield from read() if table.files else resumed(read)
            except ValueError as error:
                if len(table.files) != 1 or str(table.files[0]) in str(error):
                    raise
                raise ValueError(f"{table.files[0]}: {error}") from error

    def text_beside_ids(self) -> str | None:
        """The first row's text, if its token ids are what is read."""
        row = next(iter(self.tables[0]), None) if self._columns.get(0) == ("input_ids",) else None
        return row["text"] if row and isinstance(row.get("text"), str) else None

    def facts(self) -> dict[str, str]:
        """What was read, in words. The columns are those of the tables that have been opened."""
        others = [name for name in self._splits.tables if name != self.split]
        facts = {
            "files": _some(self.files),
            "left out": _some(self._splits.left_out),
            "split": f"{self.split}, and not {', '.join(others)}" if others else "",
            "column": ", ".join(
                dict.fromkeys(" + ".join(map(str, names)) for names in self._columns.values() if names)
            ),
        }
        return {name: fact for name, fact in facts.items() if fact}


def _some(files: Sequence[Path], shown: int = 5) -> str:
    more = f" and {len(files) - shown:,} more" if len(files) > shown else ""
    return ", ".join(file.name for file in files[:shown]) + more


def open_sources(args: DataArguments, train: Any, held_out: Any) -> tuple[Source | None, Source | None]:
    """The training text, and any other text that is held out. The second's files are no part of the first."""
    train = args.dataset if train is None else train
    held_out = args.eval_dataset if held_out is None else held_out
    shared: dict[str, Any] = {"streaming": args.streaming, "encoding": args.encoding}
    held = None
    if held_out is not None:
        is_one_dataset = train is None or (isinstance(held_out, str | os.PathLike) and str(held_out) == str(train))
        config = args.eval_dataset_config or (args.dataset_config if is_one_dataset else None)
        splits = [args.eval_split] if args.eval_split else ["validation", "test", "train"]
        held = Source(held_out, splits, Reading(config, **shared), args.text_column, needs_column=train is None)
    if train is None:
        return None, held

    def opened(without: Collection[Path]) -> Source:
        return Source(
            train, [args.dataset_split], Reading(args.dataset_config, **shared, without=without), args.text_column
        )

    source = opened(())
    if held and held.identity == source.identity:
        return source, None
    others = {as_path(name).resolve() for name in [*args.other_inputs(), *(held.files if held else ())] if name}
    inside = {file for file in map(Path.resolve, source.files) if not others.isdisjoint([file, *file.parents])}
    return opened(inside) if 0 < len(inside) < len(source.files) else source, held
