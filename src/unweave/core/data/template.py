"""What a chat template writes, and where it puts each message.

The template is never parsed, and no model is named. Each question about it is answered by rendering
conversations that differ in one place, and comparing the results.
"""

import datetime
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from unweave.core.reading.messages import THINKING_CLOSES, THINKING_OPENS, Message, without_thinking

DEFAULT_DATE = "2026-01-01"
_MARKS = range(0xF0000, 0x110000)  # private use
_MARK = chr(_MARKS[0])
_TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"


def _shared_start(first: Any, second: Any) -> int:
    if first[: len(second)] == second:
        return len(second)
    differences = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, len(first))


def _shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    return _shared_start(first[::-1], second[::-1])


def _marked(*roles: str) -> list[Message]:
    return [{"role": role, "content": _MARK} for role in roles]


def _stopped_clock(date: datetime.datetime) -> str:
    """A macro that hides transformers' `strftime_now`. A template's variables can't be functions."""
    codes = {f"%{code}": date.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpSTuwxXyYzZ"}
    codes |= {f"%-{code}": codes[f"%{code}"].lstrip("0") or "0" for code in "dHIjm"}
    filled = "".join(f".replace({code!r}, {value!r})" for code, value in codes.items())
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n"


class Template:
    """A tokenizer's chat template, on a fixed date. A base model's turns are labelled in plain text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, date: str) -> None:
        self.tokenizer, self._clock = tokenizer, _stopped_clock(datetime.datetime.fromisoformat(date))

    def text(self, messages: list[Message], **variables: Any) -> str:
        """The conversation, with the opening of a reply unless it ends in one."""
        if messages[0]["role"] == "system" and len(messages) > 1 and not self._takes_system:
            system, first, *rest = messages
            parts = [system["content"], first["content"]] if system["content"] else [first["content"]]
            messages = [first | {"content": "\n\n".join(parts)}, *rest]
        return self._apply(messages, **{"add_generation_prompt": messages[-1]["role"] != "assistant"} | variables)

    def spans(self, messages: list[Message], text: str, **variables: Any) -> list[tuple[int, int]]:
        """Each message's characters in `text`: those that change when a mark stands in for its content."""
        mark = next(chr(code) for code in _MARKS if chr(code) not in text)
        spans = []
        for i, message in enumerate(messages):
            other = self.text([*messages[:i], message | {"content": mark}, *messages[i + 1 :]], **variables)
            words = message["content"].strip()
            if words and mark not in other:
                raise ValueError(f"The subject's chat template leaves out message {i + 1} ({message['role']}).")
            start = _shared_start(text, other.partition(mark)[0])
            end = len(text) - _shared_end(text[start:], other.rpartition(mark)[2])
            spans.append(_narrowed(text, start, end, words))
        # A switch in one message, such as /no_think, may change the text far behind it.
        limits = [start for start, _ in spans[1:]] + [len(text)]
        return [
            (start, min(end, limit) if limit > start else end)
            for (start, end), limit in zip(spans, limits, strict=True)
        ]

    def answer_prompt(self, messages: list[Message]) -> str:
        """The text after which the model writes its answer, with no thinking before it."""
        prompt = self.text(messages, enable_thinking=False)
        if messages[-1]["role"] == "assistant":
            return prompt
        answered = self.text([*messages, *_marked("assistant")], enable_thinking=False).rpartition(_MARK)[0]
        if answered.rstrip().startswith(prompt):  # such as the header of a channel for final answers
            prompt = max(prompt, answered.rstrip(" "), key=len)
        ending = prompt.rstrip()[-32:]
        if any(match.end() == len(ending) for match in THINKING_CLOSES.finditer(ending)):
            return prompt
        if opened := [match[0] for match in THINKING_OPENS.finditer(ending) if match.end() == len(ending)]:
            return f"{prompt}\n{opened[0][0]}/{opened[0][1:]}\n\n"
        source = str(self.tokenizer.chat_template)
        if "enable_thinking" not in source and (close := THINKING_CLOSES.search(source)):
            return f"{prompt}{close[0].replace('/', '')}\n\n{close[0]}\n\n"  # it would open a block by itself
        return prompt

    def user_opening(self) -> str:
        """What starts a conversation and opens the user's turn, without any default system prompt."""
        turns = self.text(_marked("user", "assistant", "user")).split(_MARK)
        first, between = self._atoms(turns[0]), self._atoms(turns[-2])
        opening = between[self._turn_end(between) :]
        shared = opening[len(opening) - _shared_end(opening, first) :]
        opening = shared if "".join(shared).strip() else opening
        return "".join(self._preamble(first, opening) + opening)

    def _turn_end(self, between: list[str]) -> int:
        """Between a reply and the next message lie the end of one turn and the opening of another."""
        lengths = []
        for chat in (_marked("user"), _marked("user", "assistant")):
            ending = self._atoms(self.text(chat, add_generation_prompt=False).rpartition(_MARK)[2])
            length = _shared_start(between, ending)
            # A template that always opens a reply shares the tag before the role's name too.
            opens_turn = 0 < length < len(ending) and ending[length].isalpha() and not ending[length - 1].isspace()
            lengths.append(length - opens_turn)
        return max(lengths)

    def _preamble(self, first: list[str], opening: list[str]) -> list[str]:
        """The control tokens before a conversation's first turn."""

        def is_control(atom: str) -> bool:
            return atom in self._added or atom.isspace() or re.fullmatch(_TAG, atom) is not None

        controls = list(itertools.takewhile(lambda atom: is_control(atom) and atom not in opening[:1], first))
        tags = [i for i, atom in enumerate(controls) if not atom.isspace()]
        has_default_prompt = len(controls) < len(first) and first[len(controls)] not in opening[:1]
        if tags and has_default_prompt and controls[tags[-1]] != self.tokenizer.bos_token:
            return controls[: tags[-1]]  # the last tag opens that prompt
        return list(itertools.takewhile(lambda atom: "sys" not in atom.lower(), controls))

    @functools.cached_property
    def _added(self) -> set[str]:
        return {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.content.strip()}

    def _atoms(self, text: str) -> list[str]:
        """Control tokens, tags, words and single characters: pieces that a comparison must not cut."""
        controls = sorted((token for token in self._added if token in text), key=len, reverse=True)
        return re.findall("|".join([*map(re.escape, controls), _TAG, r"\w+", "."]), text, re.DOTALL)

    @functools.cached_property
    def _takes_system(self) -> bool:
        try:
            return self._apply(_marked("system", "user"), add_generation_prompt=True).count(_MARK) > 1
        except ValueError:
            return False

    def _apply(self, messages: list[Message], add_generation_prompt: bool, **variables: Any) -> str:
        if self.tokenizer.chat_template is None:
            turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
            turns += ["Assistant:"] if add_generation_prompt else []
            return "\n\n".join(turns) if len(messages) > 1 else messages[0]["content"]
        source = self.tokenizer.get_chat_template()
        source = self._clock + source if "strftime_now" in source else source
        variables |= {"add_generation_prompt": add_generation_prompt, "chat_template": source}
        try:
            return self.tokenizer.apply_chat_template(messages, tokenize=False, **variables)
        except (TemplateError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages)
            raise ValueError(f"The subject's chat template rejects this conversation ({roles}): {error}") from error


def _narrowed(text: str, start: int, end: int, words: str) -> tuple[int, int]:
    """Of the characters that a message changes, its words, or as many of them as the template kept."""
    if start <= (place := text.find(words, start)) <= end:
        return place, place + len(words)
    answer = without_thinking(words)
    if answer and (place := text.rfind(answer, start, end)) >= 0:
        return place, place + len(answer)
    changed = text[start:end]
    start += len(changed) - len(changed.lstrip())
    return start, start + len(changed.strip())
