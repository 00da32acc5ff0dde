"""Documents to token windows, with a held-out split by document.

The order of windows depends only on the seed, so ranks can take turns and a resumed run can skip ahead.
"""

import functools
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from unweave.core.data.files import Document, choose_split, documents, load_splits
from unweave.core.data.sampling import BATCH, sample_corpus
from unweave.core.retry import resumed
from unweave.core.training.arguments import DataArguments

if TYPE_CHECKING:
    from unweave.core.checkpoint.modeling import UnweaveModel

HELD_OUT_SHARE, STREAM_HELD_OUT_SHARE = 0.05, 0.01
CHUNK = 1024  # documents that are tokenised, and in a stream shuffled, together
SAMPLED_LENGTH = 128


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def _read_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Make the next item while this one is in use. Downloading and tokenising both release the GIL."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def content_rank(document: Document) -> float:
    """A place in [0, 1) that depends on the content alone, so that duplicates fall on one side of a split."""
    return (
        zlib.crc32(document.encode() if isinstance(document, str) else np.array(document, np.int64).tobytes()) / 2**32
    )


class Windows:
    """Windows of equal length. Only documents that are shorter than one are joined, by `separator`."""

    def __init__(self, documents: list[np.ndarray], length: int, separator: list[int]) -> None:
        gap = np.array(separator, np.int32)
        short = [part for document in documents if len(document) < length for part in (document, gap)]
        texts = [document for document in documents if len(document) >= length]
        texts.append(np.concatenate([gap[:0], *short]))
        sizes = np.array([len(text) for text in texts])
        counts, self.slack = np.divmod(sizes, length)
        self.tokens, self.length = np.concatenate(texts), length
        self.owner = np.repeat(np.arange(len(texts)), counts)
        place = np.arange(counts.sum()) - (counts.cumsum() - counts)[self.owner]
        self.starts = (sizes.cumsum() - sizes)[self.owner] + place * length

    def __len__(self) -> int:
        return len(self.starts)

    def shuffled(self, *seed: int) -> Iterator[np.ndarray]:
        """Every window once. Each document's windows move by a random offset, so that epochs differ."""
        rng = np.random.default_rng(seed)
        starts = self.starts + rng.integers(self.slack + 1)[self.owner]
        return (self.tokens[start : start + self.length] for start in rng.permutation(starts))


class Corpus:
    """Training and held-out windows of `length` tokens, each behind `header`."""

    def __init__(
        self,
        model: "UnweaveModel",
        args: DataArguments,
        length: int,
        header: list[int],
        train: Any = None,
        held_out: Any = None,
    ) -> None:
        model.subject.check_length(len(header) + length, "A window")
        self.model, self.args, self.length, self.header = model, args, length, header
        train = args.dataset if train is None else train
        held_out = args.eval_dataset if held_out is None else held_out
        self._train = self._tables(train, [args.dataset_split])
        splits = [args.eval_split] if args.eval_split else ["validation", "test", "train"]
        self._held_out = self._tables(held_out, splits)
        self.is_stream = any(not hasattr(table, "__len__") for table in self._train)
        self.is_sampled = not self._train
        self.windows_wanted = math.inf  # a short run samples no more than it reads
        self._held_out_windows: dict[int, Tensor] = {}
        eos = model.tokenizer.eos_token_id if model.tokenizer else None
        self._separator = [] if eos is None else [eos]

    def batches(self, size: int, seed: int, rank: int = 0, ranks: int = 1) -> Iterator[Int[Tensor, "batch seq"]]:
        """This rank's share of an endless series of batches."""
        if self.is_stream:
            return map(self.stack, chunks(self._stream(seed, rank, ranks), size))
        rows = (row for epoch in itertools.count() for row in self.train_windows.shuffled(seed, epoch))
        return map(self.stack, itertools.islice(chunks(rows, size), rank, None, ranks))

    def record(self) -> dict[str, Any]:
        """What a run notes of its text: a checksum if it is finite, and whether it came with no name."""
        finite = not self.is_stream and not self.is_sampled
        found: dict[str, Any] = {"text_checksum": zlib.crc32(self.train_windows.tokens.data)} if finite else {}
        return found | ({} if self.is_sampled or self.args.dataset else {"text": "given in memory"})

    def once(self, seed: int) -> Iterator[np.ndarray]:
        """Training windows, none twice, in memory that does not grow with the corpus."""
        parts = (
            chunks(self._sample("train"), BATCH)
            if self.is_sampled
            else map(self._tokenize, chunks(self._kept(), CHUNK))
        )
        return self._shuffled(parts, seed, 0)

    def held_out(self, count: int) -> Int[Tensor, "windows seq"]:
        """Up to `count` windows from documents that training never reads."""
        if count not in self._held_out_windows:
            self._held_out_windows[count] = self._read_held_out(count)
        return self._held_out_windows[count]

    def _read_held_out(self, count: int) -> Tensor:
        if self._held_out:
            texts = self._enough(self._documents(self._held_out), count)
        elif self.is_sampled:
            texts = list(self._sample("eval", count))
        elif self.is_stream:
            kept = (text for text in self._documents(self._train) if content_rank(text) < STREAM_HELD_OUT_SHARE)
            texts = self._enough(kept, count)
        else:
            texts = self._split[1]
        return self.stack(list(itertools.islice(self._windows(texts, "held-out").shuffled(0), count)))

    @functools.cached_property
    def train_windows(self) -> Windows:
        return self._windows(list(self._sample("train")) if self.is_sampled else self._split[0], "training")

    @functools.cached_property
    def _split(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        ranks: list[float] = []
        texts: list[np.ndarray] = []
        for chunk in chunks(self._documents(self._train), CHUNK):
            ranks += map(content_rank, chunk)
            texts += self._tokenize(chunk)
        if self._held_out or not texts:
            return texts, []
        # The lowest ranks are held out: a fixed share, and enough for one window.
        order = np.argsort(ranks)
        fills_window = np.searchsorted(np.cumsum([len(texts[i]) for i in order]), self.length)
        last = min(max(math.ceil(HELD_OUT_SHARE * len(texts)) - 1, int(fills_window)), len(texts) - 1)
        held = np.array(ranks) <= ranks[order[last]]
        return list(itertools.compress(texts, ~held)), list(itertools.compress(texts, held))

    def _kept(self) -> Iterator[Document]:
        texts = self._documents(self._train)
        return (text for text in texts if self._held_out or content_rank(text) >= STREAM_HELD_OUT_SHARE)

    def _stream(self, seed: int, rank: int, ranks: int) -> Iterator[np.ndarray]:
        for epoch in itertools.count():
            own = chunks(itertools.islice(self._kept(), rank, None, ranks), CHUNK)
            yield from self._shuffled(_read_ahead(map(self._tokenize, own)), seed, epoch)

    def _shuffled(self, parts: Iterable[list[np.ndarray]], seed: int, epoch: int) -> Iterator[np.ndarray]:
        found = 0
        for index, tokens in enumerate(parts):
            windows = Windows(tokens, self.length, self._separator)
            found += len(windows)
            yield from windows.shuffled(seed, epoch, index)
        if not found:
            raise self._too_short("training")

    def _tables(self, source: Any, splits: list[str]) -> list[Any]:
        if source is None:
            return []
        return choose_split(load_splits(source, self.args.dataset_config, self.args.streaming), splits)

    def _documents(self, tables: list[Any]) -> Iterator[Document]:
        return resumed(lambda: (text for table in tables for text in documents(table, self.args.text_column)))

    def _tokenize(self, chunk: list[Document]) -> list[np.ndarray]:
        texts = [document for document in chunk if isinstance(document, str)]
        encoded = iter(self.model.chat.encode(texts) if texts else ())
        rows = [np.array(next(encoded) if isinstance(doc, str) else doc, np.int32) for doc in chunk]
        ids, size = np.concatenate(rows), self.model.subject.vocab_size
        if len(wrong := ids[(ids < 0) | (ids >= size)]):
            raise ValueError(f"Token id {wrong[0]} is outside the subject's vocabulary of {size}.")
        return rows

    def _enough(self, texts: Iterable[Document], count: int) -> list[np.ndarray]:
        found: list[np.ndarray] = []
        for chunk in chunks(texts, 32):
            found += self._tokenize(chunk)
            if sum(map(len, found)) >= 2 * count * self.length:
                break
        return found

    def _sample(self, split: str, windows: float | None = None) -> Iterator[np.ndarray]:
        room = (self.model.subject.context_length or math.inf) - 16
        size = max(self.length, int(min(SAMPLED_LENGTH, room)))
        count = (windows or self.windows_wanted) / (size // self.length)
        count = count if windows else min(count, self.args.sample_tokens / size)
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
