"""Documents to token windows, with a held-out split by document.

The order of windows depends only on the seed, so ranks can take turns and a resumed run can skip ahead.
A document is held out only if the model's record shows that no stage of its training read it.
"""

import functools
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from unweave.core.data.sampling import BATCH, SAMPLED, sample_corpus
from unweave.core.data.text_model import TextModel
from unweave.core.data.tokens import Tokenized, describe, token_ids, with_checksums
from unweave.core.data.windows import Windows, bounded_chunks, chunks, read_ahead
from unweave.core.memory import check_memory
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.record import (
    TEXT_RECORD,
    Document,
    Known,
    StreamLog,
    checksums,
    content_rank,
    pack,
    recorded,
    unpack,
    unrecorded,
)
from unweave.core.reading.sources import IN_MEMORY, Source, open_sources

HELD_OUT_SHARE, STREAM_HELD_OUT_SHARE, TESTED_SHARE = 0.05, 0.01, 0.15
CHUNK, CHUNK_SIZE = 1024, 2**23  # the documents, and the characters, that a stream shuffles together
RESERVED = 10_000  # of a streamed `eval_dataset`, the documents that are kept out of training
SAMPLED_LENGTH = 128


def _is_held_out_of_a_stream(document: Document) -> bool:
    return content_rank(document) < STREAM_HELD_OUT_SHARE


class Corpus:
    """Training and held-out windows of `length` tokens, each behind `header`."""

    def __init__(
        self,
        model: TextModel,
        args: DataArguments,
        length: int,
        header: list[int],
        train: Any = None,
        held_out: Any = None,
        most_windows: float = math.inf,
    ) -> None:
        """If the subject writes the text, it writes no more than `most_windows` for training."""
        model.subject.check_length(len(header) + length, "A window")
        self.model, self.args, self.length, self.header = model, args, length, header
        self._train, self._held_out = open_sources(args, train, held_out)
        self._given_held_out = held_out
        self.is_stream = self._train is not None and self._train.is_stream
        self.is_sampled = self._train is None
        self.name = self._train.name if self._train else SAMPLED
        self.held_out_name = self._held_out.name if self._held_out else self.name
        self._most_windows = most_windows
        self._log = StreamLog() if self.is_stream else None
        self._is_trained_on = False
        self._candidates: dict[int, list[Tokenized]] = {}
        eos = model.tokenizer.eos_token_id if model.tokenizer else None
        self._separator = [] if eos is None else [eos]

    def limited_to(self, windows: int) -> Self:
        """The corpus for a job that reads so many training windows."""
        if not self.is_sampled or windows == self._most_windows:
            return self
        return type(self)(self.model, self.args, self.length, self.header, None, self._given_held_out, windows)

    # Training text.

    def batches(self, size: int, seed: int, rank: int = 0, ranks: int = 1) -> Iterator[Int[Tensor, "batch seq"]]:
        """This rank's share of an endless series of batches."""
        if self.is_stream:
            rows = (row for number in itertools.count() for row in self.epoch(number, seed, rank, ranks))
            return map(self.stack, chunks(rows, size))
        rows = (row for epoch in itertools.count() for row in self.train_windows.shuffled(seed, epoch))
        return map(self.stack, itertools.islice(chunks(rows, size), rank, None, ranks))

    def once(self, seed: int, test_windows: int = 0) -> Iterator[np.ndarray]:
        """Windows to describe units by, none twice, in memory that does not grow with the corpus.

        With `test_windows`, up to so many from other documents, to test the descriptions on.
        """
        if test_windows and self._held_out:
            parts = self._tokenized(self._held_out)
        elif self.is_sampled:
            parts = chunks(self._sample("eval", test_windows) if test_windows else self._sample("train"), BATCH)
        else:
            share = 0 if self._held_out else TESTED_SHARE
            parts = self._tokenized(text for text in self._kept() if (content_rank(text) < share) == bool(test_windows))
        return itertools.islice(self._shuffled(parts, seed, 0, may_be_empty=bool(test_windows)), test_windows or None)

    @functools.cached_property
    def train_windows(self) -> Windows:
        texts = list(self._sample("train")) if self.is_sampled else [text.ids for text in self._split[0]]
        return self._windows(texts, "training")

    @functools.cached_property
    def _split(self) -> tuple[list[Tokenized], list[Tokenized]]:
        """A finite corpus: the documents to train on, and the others."""
        stored = sum(file.stat().st_size for file in self._train.files) if self._train else 0
        check_memory(stored, f"The dataset {self.name}", "Set `streaming`.")
        ranks: list[float] = []
        texts: list[Tokenized] = []
        reserved: list[bool] = []
        for chunk in bounded_chunks(self._train or (), CHUNK, CHUNK_SIZE):
            ranks += map(content_rank, chunk)
            reserved += map(self._reserved.covers, chunk)
            texts += with_checksums(self.model, chunk)
        held = np.array(reserved, bool)
        if texts and (self._held_out is None or held.all()):  # or `eval_dataset` is a copy of the whole corpus
            # The lowest ranks are held out: a fixed share, and enough for one window.
            order = np.argsort(ranks)
            fills_window = np.searchsorted(np.cumsum([len(texts[i].ids) for i in order]), self.length)
            last = min(max(math.ceil(HELD_OUT_SHARE * len(texts)) - 1, int(fills_window)), len(texts) - 1)
            held = np.array(ranks) <= ranks[order[last]]
        return list(itertools.compress(texts, ~held)), list(itertools.compress(texts, held))

    @functools.cached_property
    def _reserved(self) -> Known:
        """The documents of `eval_dataset`, which training leaves out wherever it meets them."""
        limit = RESERVED if self._held_out and self._held_out.is_stream else None
        return Known(checksums(itertools.islice(self._held_out or (), limit)))

    def _kept(self) -> Iterator[Document]:
        if self._held_out:
            return itertools.filterfalse(self._reserved.covers, self._train or ())
        return itertools.filterfalse(_is_held_out_of_a_stream, self._train or ())

    def epoch(self, number: int, seed: int, rank: int, ranks: int) -> Iterator[np.ndarray]:
        """This rank's windows in one pass over a stream."""
        kept = self._log.noting(self._kept()) if self._log and not number else self._kept()
        own = itertools.islice(kept, rank, None, ranks)
        return self._shuffled(read_ahead(self._tokenized(own)), seed, number)

    def _tokenized(self, documents: Iterable[Document]) -> Iterator[list[np.ndarray]]:
        return (token_ids(self.model, chunk) for chunk in bounded_chunks(documents, CHUNK, CHUNK_SIZE))

    def _shuffled(
        self, parts: Iterable[list[np.ndarray]], seed: int, epoch: int, may_be_empty: bool = False
    ) -> Iterator[np.ndarray]:
        count = 0
        for index, tokens in enumerate(parts):
            windows = Windows(tokens, self.length, self._separator)
            count += len(windows)
            yield from windows.shuffled(seed, epoch, index)
        if not count and not may_be_empty:
            raise self._too_short("training")

    # The record.

    def record(self) -> dict[str, Any]:
        """What a run notes of the text that it trains on. From this call on, that text counts as seen."""
        self._is_trained_on = True
        if self.is_sampled:
            return {}
        notes: dict[str, Any] = {"text": IN_MEMORY} if self.name == IN_MEMORY else {}
        if not self.is_stream:
            notes["text_checksum"] = zlib.crc32(self.train_windows.tokens.data)
        return notes | {TEXT_RECORD: pack(self._own_checksums())}

    def fits(self, record: str) -> bool:
        """Whether this is the text that an unfinished run recorded or, if it is a stream, begins with that."""
        expected = unpack(record)
        if not self.is_stream:
            return not self.is_sampled and np.array_equal(self._own_checksums(), expected)
        sums = (checksum for text in self._kept() for checksum in checksums([text]))
        return np.array_equal(np.fromiter(itertools.islice(sums, len(expected)), expected.dtype), expected)

    def _own_checksums(self) -> np.ndarray:
        if self._log:
            return self._log.read()
        return np.concatenate([checksums([]), *(text.checksums for text in self._split[0])])

    # Held-out text.

    def held_out(self, count: int) -> Int[Tensor, "windows seq"]:
        """Up to `count` windows from documents that training never reads."""
        if (source := self._held_out or self._train) is None:
            texts = list(self._sample("eval", count))
        else:
            seen = Known(*recorded(self.model.run.stages), *([self._own_checksums()] if self._is_trained_on else []))
            if count not in self._candidates:
                self._candidates[count] = self._find_unseen(source, seen, count)
            texts = [text.ids for text in self._candidates[count] if not seen.overlaps(text.checksums)]
        return self.stack(list(itertools.islice(self._windows(texts, "held-out").shuffled(0), count)))

    def provenance(self) -> dict[str, Any]:
        """What a run records of the text behind its figures."""
        return {"text": self.held_out_name, "held_out": self.is_known_held_out}

    @property
    def is_known_held_out(self) -> bool:
        """False if a stage from before records were kept trained on text that can't be compared with this."""
        names = [(stage.get("dataset"), stage.get("eval_dataset")) for stage in unrecorded(self.model.run.stages)]
        return self.held_out_name == SAMPLED or all(self.held_out_name in pair for pair in names)

    def _find_unseen(self, source: Source, seen: Known, count: int) -> list[Tokenized]:
        """The part that is held out. Unless it is being trained on, a corpus may give any other unseen text."""
        if stages := unrecorded(self.model.run.stages, source.name, source.split):
            unseen = self._held_out_by(stages, source, seen, count)
        elif self._held_out:
            unseen = self._enough(source, seen, count)
        else:
            unseen = self._default_part(source, seen, count)
            if not self._fills_window(unseen) and not self._is_trained_on:
                unseen = self._enough(source, seen, count)
        if self._fills_window(unseen):
            return unseen
        if stages or any(map(Known(*recorded(self.model.run.stages)).covers, itertools.islice(source, 1))):
            raise ValueError(
                f"The model was trained on this text ({source.name}), and too little of it is held out for one "
                f"window of {self.length} tokens. Give other text as `eval_dataset`."
            )
        return unseen

    def _default_part(self, source: Source, seen: Known, count: int) -> list[Tokenized]:
        if source.is_stream:
            return self._enough(filter(_is_held_out_of_a_stream, source), seen, count)
        return [text for text in self._split[1] if not seen.overlaps(text.checksums)]

    def _held_out_by(self, stages: list[dict[str, Any]], source: Source, seen: Known, count: int) -> list[Tokenized]:
        """What stages that kept no record held out of their own dataset, going by their settings."""
        if any(stage.get("eval_dataset") for stage in stages):
            return []
        if self._held_out is None and all("text_checksum" in stage for stage in stages):
            return self._default_part(source, seen, count)
        return self._enough(filter(_is_held_out_of_a_stream, source), seen, count)

    def _enough(self, documents: Iterable[Document], seen: Known, count: int) -> list[Tokenized]:
        texts: list[Tokenized] = []
        unseen = (text for text in documents if not seen.overlaps(checksums([text])))
        for chunk in bounded_chunks(unseen, 32, CHUNK_SIZE):
            texts += with_checksums(self.model, chunk)
            if sum(len(text.ids) for text in texts) >= 2 * count * self.length:
                break
        return texts

    def _fills_window(self, texts: list[Tokenized]) -> bool:
        return sum(len(text.ids) + len(self._separator) for text in texts) >= self.length

    # What was read.

    def describe_source(self) -> str:
        """Of the training text, without reading it all."""
        return describe(self.model, "Text", self._train)

    def describe(self, training: bool = True) -> str:
        """Where the text comes from, its column and its sizes, and how its first document opens."""
        if not training:
            return describe(self.model, "Text", self._held_out or self._train)
        sizes = {}
        if self._train and not self.is_stream:
            train, held = (f"{len(part):,} documents, {sum(len(t.ids) for t in part):,} tokens" for part in self._split)
            sizes = {"training": train} | ({"held out": held} if self._split[1] else {})
        elif self._train:
            sizes = {"training": "streamed"} | ({} if self._held_out else {"held out": f"{STREAM_HELD_OUT_SHARE:.0%}"})
        parts = [describe(self.model, "Text", self._train, sizes)]
        return "\n".join(parts + ([describe(self.model, "Held-out text", self._held_out)] if self._held_out else []))

    # Windows.

    def _sample(self, split: str, windows: float | None = None) -> Iterator[np.ndarray]:
        room = (self.model.subject.context_length or math.inf) - 16
        size = max(self.length, int(min(SAMPLED_LENGTH, room)))
        count = (windows or self._most_windows) / (size // self.length)
        count = count if windows else min(count, self.args.sample_tokens / size)
        check_memory(8 * count * size, "The sampled text", f"Lower {'eval_windows' if windows else 'sample_tokens'}.")
        return sample_corpus(self.model, split, math.ceil(count), size)

    def _windows(self, texts: list[np.ndarray], kind: str) -> Windows:
        if not len(windows := Windows(texts, self.length, self._separator)):
            raise self._too_short(kind)
        return windows

    def _too_short(self, kind: str) -> ValueError:
        return ValueError(
            f"The dataset has too little text for one {kind} window of {self.length} tokens. Training and "
            "evaluation need different documents: add more, shorten the windows, or give `eval_dataset`."
        )

    def stack(self, rows: list[np.ndarray]) -> Tensor:
        header = np.tile(np.array(self.header, np.int64), (len(rows), 1))
        return torch.from_numpy(np.concatenate([header, np.stack(rows)], axis=1))
