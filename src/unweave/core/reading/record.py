"""The record of what a run trained on: a checksum of each passage, in the order of the corpus.

Whatever is called held out is checked against this record, so it holds however the data are later
named, split, streamed or mixed. Two passages that share a checksum only lose a document for evaluation.
"""

import base64
import json
import re
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unweave.core.run import Stage

# Text, token ids, or chat messages.
Document = str | Sequence[int] | Sequence[Mapping[str, Any]]

PASSAGE = re.compile(r".{1000}[^\n]{0,3000}\S{0,100}\n*|.+", re.DOTALL)
# The entries of a stage in run.json that hold checksums: of its text, and of any other rows that it trained on.
TEXT_RECORD, ROW_RECORD = "trained_passages", "trained_rows"
_CHECKSUM = np.dtype("<u4")


def is_chat(document: Document) -> bool:
    return not isinstance(document, str) and isinstance(document[0], Mapping)


def _checksum(document: Document) -> int:
    if isinstance(document, str):
        return zlib.crc32(document.encode())
    if is_chat(document):
        chat: Any = document
        return zlib.crc32(json.dumps([[message["role"], message["content"]] for message in chat]).encode())
    return zlib.crc32(np.array(document, np.int64).tobytes())


def content_rank(document: Document) -> float:
    """A place in [0, 1) that depends on the content alone, so that duplicates fall on one side of a split."""
    return _checksum(document) / 2**32


def checksums(documents: Iterable[Document]) -> np.ndarray:
    """Text counts by passage, so that a file is known again whether it was read whole or in passages."""
    sums = (_checksum(part) for document in documents for part in _parts(document))
    return np.fromiter(sums, _CHECKSUM)


def _parts(document: Document) -> Sequence[Document]:
    if not isinstance(document, str):
        return [document]
    return [words for passage in PASSAGE.findall(document) if (words := passage.strip())]


def pack(sums: np.ndarray) -> str:
    return base64.b64encode(sums.astype(_CHECKSUM).tobytes()).decode()


def unpack(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), _CHECKSUM)


class Known:
    """A set of checksums, at four bytes each."""

    def __init__(self, *parts: np.ndarray) -> None:
        self.sorted = np.sort(np.concatenate([np.empty(0, _CHECKSUM), *parts]))

    def _holds(self, sums: np.ndarray) -> np.ndarray:
        return self.sorted.searchsorted(sums, "right") > self.sorted.searchsorted(sums, "left")

    def overlaps(self, sums: np.ndarray) -> bool:
        return bool(self._holds(sums).any())

    def covers(self, document: Document) -> bool:
        return bool(len(self.sorted) and self._holds(checksums([document])).all())


def recorded(stages: Sequence[Stage]) -> list[np.ndarray]:
    """The checksums of everything that any stage of a run trained on."""
    return [unpack(stage.get(name) or "") for stage in stages for name in (TEXT_RECORD, ROW_RECORD)]


def unrecorded(stages: Sequence[Stage], dataset: str | None = None, split: str | None = None) -> list[Stage]:
    """The stages, from format 1, that kept no checksums of their dataset: all, or those of one dataset's split."""
    given = (stage for stage in stages if stage.get("dataset") or stage.get("text"))
    stages = [stage for stage in given if TEXT_RECORD not in stage]
    if dataset is None:
        return list(stages)
    return [stage for stage in stages if (stage.get("dataset"), stage.get("dataset_split")) == (dataset, split)]


class StreamLog:
    """The checksums of a stream, as far as anyone has read it.

    They are kept in a file, because a data loader's worker is another process. Every reader starts at the
    stream's beginning, so all write the same bytes to the same places.
    """

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile(prefix="unweave-", delete=False) as file:
            self._file = Path(file.name)
        weakref.finalize(self, self._file.unlink, missing_ok=True)

    def noting(self, documents: Iterable[Document]) -> Iterator[Document]:
        with self._file.open("r+b", buffering=0) as file:
            for document in documents:
                file.write(checksums([document]).tobytes())
                yield document

    def read(self) -> np.ndarray:
        return np.fromfile(self._file, _CHECKSUM)
