"""A file's rows, read as they are needed. No reader guesses types, so text stays as it was typed."""

import bz2
import contextlib
import csv
import functools
import gzip
import io
import itertools
import json
import lzma
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from unweave.core.reading.grids import delimited_rows, sheet_rows
from unweave.core.reading.record import PASSAGE

TEXT_KINDS = (".txt", ".md")
JSON_KINDS = (".jsonl", ".ndjson", ".json")
DELIMITED_KINDS = (".csv", ".tsv")
SHEET_KINDS = (".xlsx", ".xlsm", ".xls", ".ods")
KINDS = (*TEXT_KINDS, *JSON_KINDS, *DELIMITED_KINDS, *SHEET_KINDS, ".parquet", ".arrow")
COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": functools.partial(pa.input_stream, compression="zstd"),
}
_BLOCK = 2**20  # characters of a text file
_loads = json.JSONDecoder(parse_float=str, strict=False).decode


def kind_of(file: Path) -> str | None:
    """The ending that decides how a file is read, under any compression."""
    name = Path(file.stem) if file.suffix.lower() in COMPRESSIONS else file
    return name.suffix.lower() if name.suffix.lower() in KINDS else None


def read_rows(file: Path, encoding: str | None, columns: Collection[str]) -> Iterator[Any]:
    """The rows of a table. `columns` are the names by which its header is known."""
    kind, lines = kind_of(file), functools.partial(_lines, file, encoding)
    with _reading(file, encoding):
        if kind in JSON_KINDS:
            yield from _json_rows(lines(), may_be_one_value=kind == ".json")
        elif kind in DELIMITED_KINDS:
            yield from delimited_rows(lines, columns)
        elif kind in SHEET_KINDS:
            with _binary(file) as stream:
                yield from sheet_rows(stream, columns)
        else:
            yield from _arrow_rows(file)


def read_text(file: Path, encoding: str | None, in_passages: bool) -> Iterator[str]:
    """A text file as one document, or as passages."""
    with _reading(file, encoding), _text(file, encoding, newline=None) as stream:
        rest = _checked(stream.read(_BLOCK if in_passages else -1))
        while block := stream.read(_BLOCK):
            *passages, rest = PASSAGE.findall(rest + block)
            yield from passages
        yield from PASSAGE.findall(rest) if in_passages else [rest]


@contextlib.contextmanager
def _reading(file: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{file} is not {encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or name its encoding with "
            "--encoding: on Windows that is often cp1252, or utf-16 for 'Unicode text'."
        ) from error
    except (ValueError, OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"Could not read {file}: {error}") from error


def _binary(file: Path) -> IO[bytes]:
    decompress = COMPRESSIONS.get(file.suffix.lower())
    return decompress(file) if decompress else file.open("rb")


def _text(file: Path, encoding: str | None, newline: str | None) -> IO[str]:
    try:
        return io.TextIOWrapper(_binary(file), encoding or "utf-8", newline=newline)
    except LookupError as error:
        raise ValueError(f"there is no encoding {encoding!r}.") from error


def _checked(opening: str) -> str:
    if 5 * opening[:100].count("\0") > len(opening[:100]):  # UTF-16 can also be valid UTF-8 or cp1252
        raise UnicodeError("it holds NUL bytes")
    return opening.removeprefix("\ufeff")


def _lines(file: Path, encoding: str | None) -> Iterator[str]:
    with _text(file, encoding, newline="") as stream:
        yield _checked(stream.readline())
        yield from stream


def _json_rows(lines: Iterator[str], may_be_one_value: bool) -> Iterator[Any]:
    """A value on each line, as in many files that end in .json too, or else one value that holds the rows."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip("\ufeff\x1a \t\r\n"))
    head = list(itertools.islice(filled, 2))
    opening = head[0][1].strip() if head else ""
    is_spread = opening in ("[", "{") or (may_be_one_value and opening.endswith(("[", "{", ",")))
    if len(head) == 1 or is_spread:
        yield from _rows_in(_loads("".join(itertools.chain((line for _, line in head), lines))))
        return
    for number, line in itertools.chain(head, filled):
        try:
            yield _loads(line.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg}, at column {error.colno}).") from None


def _rows_in(value: Any) -> list[Any]:
    """The rows of a list, of an object of columns, as pandas writes, or of an object around one list of rows."""
    if isinstance(value, list):
        return [value] if value and isinstance(value[0], int) else value
    if not isinstance(value, dict) or not value:
        return [value]
    parts = list(value.values())
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        return [{name: column[key] for name, column in value.items()} for key in parts[0]]
    lists = [part for part in parts if isinstance(part, list) and part]
    tables = [part for part in lists if isinstance(part[0], dict) and not {"role", "from"} & part[0].keys()]
    if len(tables) == 1 and not value.keys() & {"text", "messages"}:
        return tables[0]
    if len(lists) == len(parts) and any(isinstance(part[0], str) for part in lists) and "input_ids" not in value:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*lists, strict=True)]
    return [value]


def _arrow_rows(file: Path) -> Iterator[dict[str, Any]]:
    with _binary(file) as stream:
        if kind_of(file) == ".parquet":
            batches = pq.ParquetFile(stream).iter_batches(256)
        else:  # `datasets` writes Arrow's stream format, and pandas its file format
            is_file_format = stream.read(6) == b"ARROW1"
            stream.seek(8 if is_file_format else 0)
            batches = pa.ipc.open_stream(stream)
        for batch in batches:
            yield from batch.to_pylist()
