"""Conversations to tokens, keeping track of which tokens each message became."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

Messages = Sequence[Mapping[str, str]]
Conversation = str | Messages

ROLES = ("system", "user", "assistant")

# `split_special_tokens` is a switch on the shared tokenizer, not an argument of one call.
_TOKENIZER_LOCK = threading.Lock()


class Rendered(NamedTuple):
    ids: list[int]
    text: str
    offsets: list[tuple[int, int]]  # each token's characters in `text`
    messages: list[tuple[int, int]]  # each message's characters in `text`

    def tokens_of(self, start: int, end: int) -> range:
        """The tokens that overlap these characters."""
        inside = [i for i, (left, right) in enumerate(self.offsets) if right > start and left < end]
        return range(inside[0], inside[-1] + 1) if inside and start < end else range(0)


def as_messages(conversation: Conversation) -> list[dict[str, str]]:
    if isinstance(conversation, str):
        return [{"role": "user", "content": conversation}]
    for message in conversation:
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise ValueError(f"A message needs a 'role' and a text 'content'. Got {message!r}.")
        if message.get("role") not in ROLES:
            raise ValueError(f"A message's role must be one of {ROLES}, not {message.get('role')!r}.")
    if not conversation:
        raise ValueError("The conversation has no messages.")
    return [{"role": message["role"], "content": message["content"]} for message in conversation]


class ChatFormat:
    """A tokenizer and its chat template, if any. Users' text never becomes a control token."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.is_chat = tokenizer.chat_template is not None
        added = tokenizer.added_tokens_decoder.items()
        self.special_ids = {*tokenizer.all_special_ids, *(id for id, token in added if token.special)}
        adds_bos = tokenizer("a").input_ids[0] == tokenizer.bos_token_id
        self.bos: list[int] = [tokenizer.bos_token_id] if adds_bos else []
        eos = tokenizer.eos_token_id
        self.end_id: int = self.encode(["\n"])[0][-1] if eos is None else eos

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Plain text, with no special tokens."""
        with _TOKENIZER_LOCK:
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            return self.tokenizer(list(texts), return_attention_mask=False, **options).input_ids if texts else []

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def render(self, conversation: Conversation) -> Rendered:
        """The tokens that the subject reads, up to where its reply would start."""
        text, spans = self._text(as_messages(conversation))
        ids, offsets = [], []
        for id, (start, end) in self._tokens(text, as_text=not self.is_chat):
            typed = id in self.special_ids and any(left < end and start < right for left, right in spans)
            pieces = self._tokens(text[start:end], as_text=True) if typed else [(id, (0, end - start))]
            ids += [piece for piece, _ in pieces]
            offsets += [(start + left, start + right) for _, (left, right) in pieces]
        if self.bos and not self.is_chat:
            ids, offsets = self.bos + ids, [(0, 0), *offsets]
        return Rendered(ids, text, offsets, spans)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The text of each token. A character that spans several tokens goes to the last of them."""
        decode = functools.partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        pieces: list[str] = []
        start = shown = 0
        for i in range(len(ids)):
            text = decode(ids[start : i + 1])
            whole = text if i + 1 == len(ids) else text.rstrip("\ufffd")
            pieces.append(whole[shown:])
            shown = max(shown, len(whole))
            if whole == text and pieces[-1]:  # some tokenizers drop a leading space, so decode behind this token
                start, shown = i, len(decode(ids[i : i + 1]))
        return pieces

    @functools.cached_property
    def header(self) -> list[int]:
        """The fewest tokens that open a user's turn: no default system prompt."""
        if not self.is_chat:
            return self.bos
        turns = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]
        text, spans = self._text(turns)
        closed, (_, reply) = self._text(turns[:2])
        opening = text[spans[1][1] : spans[2][0]].removeprefix(closed[reply[1] :])
        ids = [id for id, _ in self._tokens(opening, as_text=False)]
        starts_with_bos = self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token)
        bos = [self.tokenizer.bos_token_id] if starts_with_bos else []
        return ids if ids[:1] == bos else bos + ids

    @functools.cached_property
    def words(self) -> list[str]:
        """The lowercase words of four letters or more that are single tokens."""
        pieces = self.tokenizer.batch_decode([[id] for id in range(len(self.tokenizer))])
        spaced = [piece for piece in pieces if piece.startswith(" ")] or pieces
        words = (piece.strip() for piece in spaced)
        return [w for w in dict.fromkeys(words) if len(w) > 3 and w.isascii() and w.isalpha() and w.islower()]

    def _tokens(self, text: str, as_text: bool) -> list[tuple[int, tuple[int, int]]]:
        with _TOKENIZER_LOCK:
            options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
            encoded = self.tokenizer(text, return_offsets_mapping=True, **options)
        return list(zip(encoded.input_ids, encoded.offset_mapping, strict=True))

    def _text(self, messages: list[dict[str, str]]) -> tuple[str, list[tuple[int, int]]]:
        """Render with a private-use mark around each message, to learn where the template puts it."""
        used = set().union(*(message["content"] for message in messages))
        free = (chr(code) for code in range(0xF0000, 0x110000) if chr(code) not in used)
        marks = [next(free) for _ in messages]
        marked = []
        for message, mark in zip(messages, marks, strict=True):
            words = message["content"].strip()  # marks go inside the spaces, which templates may trim
            marked.append(message | {"content": message["content"].replace(words, mark + words + mark, 1)})
        text = self._template(marked, marks)
        if text is None and len(marked) > 1 and marked[0]["role"] == "system":
            folded = marked[1] | {"content": f"{marked[0]['content']}\n\n{marked[1]['content']}"}
            text = self._template([folded, *marked[2:]], marks)
        if text is None:
            roles = ", ".join(message["role"] for message in messages)
            raise ValueError(f"The subject's chat template rejects or rewrites this conversation ({roles}).")
        unmark = dict.fromkeys(map(ord, marks))
        spans = [
            (len(text[: text.index(mark)].translate(unmark)), len(text[: text.rindex(mark)].translate(unmark)))
            for mark in marks
        ]
        return text.translate(unmark), spans

    def _template(self, messages: list[dict[str, str]], marks: list[str]) -> str | None:
        reply = messages[-1]["role"] != "assistant"
        if self.is_chat:
            try:
                text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=reply)
            except TemplateError:
                return None
        elif len(marks) == 1:
            text = messages[0]["content"]
        else:
            turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
            text = "\n\n".join([*turns, "Assistant:"] if reply else turns)
        return text if all(text.count(mark) == 2 for mark in marks) else None
