"""Documents as the subject's tokens, and a source in words, as the subject will see it."""

import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from unweave.core.data.sampling import SAMPLED
from unweave.core.data.text_model import TextModel
from unweave.core.data.windows import bounded_chunks
from unweave.core.reading.record import Document, checksums, is_chat
from unweave.core.reading.sources import Source

AT_ONCE = 2**17  # characters: the tokenizer holds hundreds of bytes for each token that it works on
# So a long text goes in pieces, which end between two words, where tokens do.
_PIECE = re.compile(r".{65536}(?:.{0,4096}?\S(?= \S))?|.+", re.DOTALL)
OPENING_TOKENS = 48


class Tokenized(NamedTuple):
    ids: np.ndarray
    checksums: np.ndarray


def with_checksums(model: TextModel, documents: list[Document]) -> list[Tokenized]:
    pairs = zip(token_ids(model, documents), documents, strict=True)
    return [Tokenized(ids, checksums([document])) for ids, document in pairs]


def token_ids(model: TextModel, documents: list[Document]) -> list[np.ndarray]:
    rows = []
    for part in bounded_chunks(documents, len(documents), AT_ONCE):
        pieces = {i: _PIECE.findall(document) for i, document in enumerate(part) if isinstance(document, str)}
        openings = iter(model.chat.encode([first for first, *_ in pieces.values()]) if pieces else ())
        for i, document in enumerate(part):
            if i in pieces:
                later = (np.array(model.chat.continuation(piece), int) for piece in pieces[i][1:])
                ids = np.concatenate([np.array(next(openings), int), *later])
            else:
                ids = np.array(_given_ids(model, document))
            rows.append(_in_vocabulary(ids, model.subject.vocab_size))
    return rows


def _given_ids(model: TextModel, document: Any) -> list[int]:
    """A chat goes through the subject's template. Each window's header brings its own BOS token."""
    if not is_chat(document):
        return document
    ids = model.chat.encode_chat(document)
    return ids[1:] if ids[:1] == model.chat.bos else ids


def _in_vocabulary(ids: np.ndarray, size: int) -> np.ndarray:
    if len(ids) and ids.dtype.kind not in "iu":
        raise ValueError(f"Token ids must be whole numbers, not {ids.tolist()!r:.80}.")
    if len(odd := ids[(ids < 0) | (ids >= size)]):
        raise ValueError(f"Token id {odd[0]} is outside the subject's vocabulary of {size}. Is it another tokenizer's?")
    return ids.astype(np.int32)


def describe(model: TextModel, title: str, source: Source | None, sizes: dict[str, str] | None = None) -> str:
    """Its files, column and `sizes`, and its first tokens, decoded."""
    if source is None:
        return f"{title}: {SAMPLED}"
    ids = [id for row in token_ids(model, list(itertools.islice(source, 1))) for id in row.tolist()]
    opening = (
        model.tokenizer.decode(ids[:OPENING_TOKENS], clean_up_tokenization_spaces=False)
        if model.tokenizer
        else ids[:OPENING_TOKENS]
    )
    if model.tokenizer and (text := source.text_beside_ids()) and not _resemble(model.chat.decode(ids), text):
        raise ValueError(
            f"The dataset's input_ids read {opening!r:.80} to the subject, and their text is {text!r:.80}. "
            "Are they another tokenizer's? Set `text_column` to text."
        )
    facts = source.facts() | (sizes or {}) | {"opens with": repr(opening)}
    return "\n".join([f"{title}: {source.name}", *(f"  {name}: {fact}" for name, fact in facts.items())])


def _resemble(first: str, second: str) -> bool:
    """Either may be cut short, or stand inside a template."""
    a, b = ({text[i : i + 6] for i in range(len(text) - 5)} for text in (first.lower(), second.lower()))
    return 4 * len(a & b) >= min(len(a), len(b))
