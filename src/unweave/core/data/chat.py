"""Conversations to tokens, keeping track of which tokens each message became."""

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from unweave.core.data.template import DEFAULT_DATE, Template
from unweave.core.reading.messages import THINKING_CLOSES, THINKING_OPENS, Conversation, Message, as_messages

Token = tuple[int, tuple[int, int]]  # an id, and its characters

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


class ChatFormat:
    """A tokenizer and its chat template, if any. Users' text never becomes a control token."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, date: str = DEFAULT_DATE) -> None:
        self.tokenizer, self.template = tokenizer, Template(tokenizer, date)
        self.is_chat = tokenizer.chat_template is not None
        added = tokenizer.added_tokens_decoder.items()
        self.special_ids = {*tokenizer.all_special_ids, *(id for id, token in added if token.special)}
        controls = {id: tokenizer.convert_ids_to_tokens(id) for id in self.special_ids - {None}}
        # Some models mark their thinking with special tokens. Those don't end a reply.
        self.thinking_ids = {id for id, t in controls.items() if THINKING_OPENS.match(t) or THINKING_CLOSES.match(t)}
        self._controls: dict[int, str] = controls
        adds_bos = tokenizer("a").input_ids[0] == tokenizer.bos_token_id
        self.bos: list[int] = [tokenizer.bos_token_id] if adds_bos else []
        eos = tokenizer.eos_token_id
        self.end_id: int = self.encode(["\n"])[0][-1] if eos is None else eos

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Plain text, with no special tokens."""
        with _TOKENIZER_LOCK:
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            return self.tokenizer(list(texts), return_attention_mask=False, **options).input_ids if texts else []

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """The text of each token alone."""
        ids = [[id] for id in range(len(self.tokenizer))]
        return self.tokenizer.batch_decode(ids, clean_up_tokenization_spaces=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def render(self, conversation: Conversation) -> Rendered:
        """The tokens that the subject reads, up to where its reply would start."""
        messages = as_messages(conversation)
        text = self.template.text(messages)
        spans = self.template.spans(messages, text)
        tokens = self._chat_tokens(text, messages, spans)
        return Rendered([id for id, _ in tokens], text, [place for _, place in tokens], spans)

    def encode_chat(self, messages: list[Message]) -> list[int]:
        """`render(messages).ids`. The messages are located only if one spells a control token."""
        if any(self._spelt(message) for message in messages):
            return self.render(messages).ids
        return [id for id, _ in self._chat_tokens(self.template.text(messages), [], [])]

    def answer_prompt(self, conversation: Conversation, opening: str = "") -> list[int]:
        """The tokens after which the subject answers without thinking, up to the end of the answer's `opening`."""
        messages = as_messages(conversation)
        text = self.template.text(messages, enable_thinking=False)
        spans = self.template.spans(messages, text, enable_thinking=False)
        prompt = self.template.answer_prompt(messages)
        if opening and not self.is_chat:
            prompt += " " if len(messages) > 1 else "\n\n"
        return [id for id, _ in self._chat_tokens(prompt + opening, messages, spans)]

    def continuation(self, text: str) -> list[int]:
        """Plain text that follows other text, so without the space that SentencePiece puts at a start."""
        return [id for id, _ in self._following(text, 0)]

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

    def token_text(self, id: int) -> str:
        """One token by itself, with the leading space that some tokenizers drop at a start."""
        return self.pieces([self.end_id, id])[1]

    @functools.cached_property
    def header(self) -> list[int]:
        """The fewest tokens that open a user's turn: no default system prompt."""
        if not self.is_chat:
            return self.bos
        opening = self.template.user_opening()
        # A space at its end belongs to the token of the first word.
        tokens = self._tokens(f"{opening}the", as_text=False)
        return [id for id, (_, end) in tokens if end <= len(opening)]

    @functools.cached_property
    def words(self) -> list[str]:
        """The lowercase words of four letters or more that are single tokens."""
        pieces = self.vocabulary
        spaced = [piece for piece in pieces if piece.startswith(" ")] or pieces
        words = (piece.strip() for piece in spaced)
        return [w for w in dict.fromkeys(words) if len(w) > 3 and w.isascii() and w.isalpha() and w.islower()]

    def _tokens(self, text: str, as_text: bool) -> list[Token]:
        with _TOKENIZER_LOCK:
            options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
            encoded = self.tokenizer(text, return_offsets_mapping=True, **options)
        return list(zip(encoded.input_ids, encoded.offset_mapping, strict=True))

    def _following(self, text: str, start: int) -> list[Token]:
        """The tokens of plain text that begins at character `start` of a longer one."""
        tokens = self._tokens(f"\n{text}", as_text=True)
        return [(id, (start + max(left - 1, 0), start + right - 1)) for id, (left, right) in tokens if right > 1]

    def _spelt(self, message: Message) -> set[int]:
        """The control tokens whose text stands in a message. A reply's thinking keeps its own."""
        spelt = {id for id, text in self._controls.items() if text in message["content"]}
        return spelt - self.thinking_ids if message["role"] == "assistant" else spelt

    def _chat_tokens(self, text: str, messages: list[Message], spans: list[tuple[int, int]]) -> list[Token]:
        if not self.is_chat:
            return [(id, (0, 0)) for id in self.bos] + self._tokens(text, as_text=True)
        spelt = [(self._spelt(message), span) for message, span in zip(messages, spans, strict=True)]

        def is_typed(token: Token) -> bool:
            id, (start, end) = token
            return any(id in ids and left < end and start < right for ids, (left, right) in spelt)

        def is_control(token: Token) -> bool:
            return token[0] in self.special_ids and not is_typed(token)

        tokens: list[Token] = []
        runs = [list(run) for _, run in itertools.groupby(self._tokens(text, as_text=False), is_control)]
        for run, next_run in itertools.zip_longest(runs, runs[1:]):
            plain = list(itertools.takewhile(lambda token: not is_typed(token), run))
            tokens += plain
            if rest := run[len(plain) :]:  # text, from a typed control token up to the template's next
                start, end = rest[0][1][0], next_run[0][1][0] if next_run else len(text)
                tokens += self._following(text[start:end], start)
        return tokens
