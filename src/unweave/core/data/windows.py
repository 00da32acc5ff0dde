"""Cutting tokens into windows, and series into chunks."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from unweave.core.reading.record import Document, is_chat


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    return map(list, itertools.batched(items, size))


def read_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Make the next item while this one is in use. Downloading and tokenising both release the GIL."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def bounded_chunks(documents: Iterable[Document], count: int, size: int) -> Iterator[list[Document]]:
    """Chunks that end at `count` documents, or at `size` characters or token ids."""
    chunk: list[Any] = []
    held = 0
    for document in documents:
        chunk.append(document)
        held += sum(len(message["content"]) for message in chunk[-1]) if is_chat(document) else len(document)
        if len(chunk) == count or held >= size:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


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
