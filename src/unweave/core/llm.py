"""One small interface to an LLM that writes or judges: a local model, or an OpenAI-compatible endpoint."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, Self

import torch
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from unweave.core.data.chat import ChatFormat
from unweave.core.reading.messages import Conversation, as_messages, is_only_thinking, without_thinking
from unweave.core.retry import retried
from unweave.core.subject.generation import Prefill
from unweave.core.subject.language_model import Subject
from unweave.core.subject.loading import SubjectLike, load_subject
from unweave.core.subject.probing import probe

THINKING_TOKENS = 2048  # the extra room for a model that thinks although it was told not to


class LLM(Protocol):
    name: str

    def generate(self, conversations: Sequence[Conversation], max_new_tokens: int) -> list[str]:
        """Each conversation's reply, without any thinking."""

    def score(
        self, conversations: Sequence[Conversation], openings: Sequence[str], choices: Sequence[Sequence[str]]
    ) -> list[list[float] | None]:
        """For each conversation, the probability of each choice after the reply's opening words.

        None stands for a reply that named no single choice.
        """


class LocalLLM:
    """Greedy and batched, in bfloat16 where that is faster."""

    def __init__(self, subject: Subject, chat: ChatFormat) -> None:
        self.subject, self.chat, self.name = subject.for_generation(), chat, subject.net.name_or_path

    @classmethod
    def load(cls, source: SubjectLike, tokenizer: Any = None, revision: str | None = None, **options: Any) -> Self:
        model, tokenizer, name, *_ = load_subject(source, tokenizer, revision, **options)
        if tokenizer is None:
            raise ValueError(f"{name or 'The model'} has no tokenizer.")
        subject = Subject(model)
        probe(subject)
        if "device_map" not in options and torch.accelerator.is_available():
            subject.to(torch.accelerator.current_accelerator())
        return cls(subject, ChatFormat(tokenizer))

    @torch.no_grad()
    def generate(self, conversations: Sequence[Conversation], max_new_tokens: int) -> list[str]:
        prompts = [self.chat.answer_prompt(conversation) for conversation in conversations]
        replies = self._write(prompts, max_new_tokens)
        if unfinished := [i for i, reply in enumerate(replies) if is_only_thinking(reply)]:
            again = [prompts[i] for i in unfinished]
            room = (self.subject.context_length or math.inf) - max(map(len, again))
            longer = self._write(again, int(min(max_new_tokens + THINKING_TOKENS, room)))
            for i, reply in zip(unfinished, longer, strict=True):
                replies[i] = self.chat.decode(self.chat.continuation(without_thinking(reply))[:max_new_tokens])
        return list(map(without_thinking, replies))

    def _write(self, prompts: list[list[int]], limit: int) -> list[str]:
        rows = Prefill(self.subject, prompts).generate(limit, self.chat.special_ids - self.chat.thinking_ids)
        return [self.chat.tokenizer.decode(row, clean_up_tokenization_spaces=False) for row in rows]

    @torch.no_grad()
    def score(
        self, conversations: Sequence[Conversation], openings: Sequence[str], choices: Sequence[Sequence[str]]
    ) -> list[list[float] | None]:
        prompts = [self.chat.answer_prompt(*pair) for pair in zip(conversations, openings, strict=True)]
        endings = [[self.chat.continuation(f" {choice}.") for choice in row] for row in choices]
        return [row.softmax(0).tolist() for row in Prefill(self.subject, prompts).score(endings)]


class EndpointLLM:
    """Most endpoints can't score given text, so the choice that a reply names gets all the probability."""

    def __init__(self, url: str, model: str | None = None, api_key: str | None = None) -> None:
        # Without a key of its own, the client would send the user's Hub token to this server.
        self.client = InferenceClient(base_url=url, api_key=api_key or "none", timeout=120)
        self.model, self.name = model, model or "an endpoint"
        self._switches: dict[str, Any] | None = {"chat_template_kwargs": {"enable_thinking": False}}

    def generate(self, conversations: Sequence[Conversation], max_new_tokens: int) -> list[str]:
        def ask(conversation: Conversation) -> str:
            reply, was_cut = self._ask(conversation, max_new_tokens)
            if is_only_thinking(reply) or (was_cut and not reply.strip()):  # servers may keep the thinking apart
                reply, _ = self._ask(conversation, max_new_tokens + THINKING_TOKENS)
            return without_thinking(reply)

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(ask, conversations))

    def _ask(self, conversation: Conversation, limit: int) -> tuple[str, bool]:
        """The reply, and whether it reached `limit`."""
        switches = self._switches
        options: dict[str, Any] = {"model": self.model, "max_tokens": limit, "temperature": 0, "extra_body": switches}
        try:
            choices = retried(lambda: self.client.chat_completion(as_messages(conversation), **options)).choices
        except HfHubHTTPError as error:
            if switches is None or error.response.status_code not in (400, 422):
                raise
            self._switches = None  # some servers refuse a field that they don't know
            return self._ask(conversation, limit)
        return (choices[0].message.content or "", choices[0].finish_reason == "length") if choices else ("", False)

    def score(
        self, conversations: Sequence[Conversation], openings: Sequence[str], choices: Sequence[Sequence[str]]
    ) -> list[list[float] | None]:
        asked = [as_messages(conversation) for conversation in conversations]
        for messages, row in zip(asked, choices, strict=True):
            messages[-1]["content"] += f"\nReply with exactly one of: {'; '.join(row)}"
        named = [
            [float(mentions(reply, choice)) for choice in row]
            for reply, row in zip(self.generate(asked, 24), choices, strict=True)
        ]
        return [row if sum(row) == 1 else None for row in named]


def open_llm(source: str, model: str | None = None, api_key: str | None = None) -> LLM:
    """`source` is a Hub id, a folder, or the URL of an endpoint that serves `model`."""
    return EndpointLLM(source, model, api_key) if source.startswith(("http://", "https://")) else LocalLLM.load(source)


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words, in any letter case."""
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE) is not None
