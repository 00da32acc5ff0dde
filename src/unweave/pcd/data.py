"""What a PCD trains on: text for the subject, the span that is read, and a prompt and answer for the decoder.

The decoder's input is a start token, one placeholder for each token read, the prompt, and the answer.
The start token is there because models treat their first position as an attention sink.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from unweave.core.data.chat import ChatFormat, Conversation, as_messages
from unweave.core.subject.generation import pad

Span = str | tuple[int, int] | None


class Example(NamedTuple):
    input_ids: Sequence[int]
    span: range
    prompt: Sequence[int] = ()
    answer: Sequence[int] = ()


class Batch(TypedDict):
    """Padded on the right. Positions are listed, not masked, so that no step waits to count them."""

    input_ids: Int[Tensor, "batch seq"]
    read_positions: Int[Tensor, "batch read"]
    read_mask: Bool[Tensor, "batch read"]
    decoder_input_ids: Int[Tensor, "batch decoded"]
    target_positions: Int[Tensor, " targets"]  # into the flattened decoder input
    target_ids: Int[Tensor, " targets"]
    target_weights: Float[Tensor, " targets"]  # each row weighs the same, however long its answer


def decoder_prompt(example: Example, start: int) -> list[int]:
    return [start] * (1 + len(example.span)) + list(example.prompt)


def collate(examples: Sequence[Example], start: int) -> Batch:
    prompts = [decoder_prompt(example, start) for example in examples]
    decoder_ids, _ = pad([[*prompt, *row.answer[:-1]] for prompt, row in zip(prompts, examples, strict=True)])
    positions, mask = pad([example.span for example in examples])
    targets = [
        (row * decoder_ids.shape[1] + len(prompt) - 1 + i, id, 1 / len(example.answer) / len(examples))
        for row, (prompt, example) in enumerate(zip(prompts, examples, strict=True))
        for i, id in enumerate(example.answer)
    ]
    return Batch(
        input_ids=pad([example.input_ids[: example.span.stop] for example in examples])[0],
        read_positions=positions,
        read_mask=mask,
        decoder_input_ids=decoder_ids,
        target_positions=torch.tensor([target[0] for target in targets], dtype=torch.long),
        target_ids=torch.tensor([target[1] for target in targets], dtype=torch.long),
        target_weights=torch.tensor([target[2] for target in targets]),
    )


def window_examples(windows: Int[Tensor, "batch seq"], middle: int, suffix: int) -> list[Example]:
    """Each window ends in its middle and its suffix. What comes before them is only context."""
    end = windows.shape[1] - suffix
    return [Example(row[:end], range(end - middle, end), answer=row[end:]) for row in windows.tolist()]


def question_text(question: str, choices: Sequence[str] | None = None) -> str:
    """An empty question asks the decoder to continue the text, as in pretraining."""
    options = f"\nOptions: {'; '.join(choices)}" if choices else ""
    return f"\n{question}{options}\nAnswer:" if question or choices else ""


def answer_ids(chat: ChatFormat, answers: Sequence[str]) -> list[list[int]]:
    """Each answer with the token that ends it, so that no choice gains by being the start of another."""
    return [[*ids, chat.end_id] for ids in chat.encode([f" {answer}" for answer in answers])]


def read_example(chat: ChatFormat, conversation: Conversation, span: Span = None) -> Example:
    """The subject's tokens for a conversation, and which of them are read.

    `span` is None for the last user turn and the template tokens after it, a string for the last place where
    that text stands in a message, or (start, stop) for token positions, as in a slice.
    """
    messages = as_messages(conversation)
    rendered = chat.render(messages)
    if span is None:
        users = [i for i, message in enumerate(messages) if message["role"] == "user"]
        if not users or not messages[users[-1]]["content"].strip():
            raise ValueError("There is nothing to read: the last user message is missing or empty.")
        later = rendered.messages[users[-1] + 1 :]
        tokens = rendered.tokens_of(rendered.messages[users[-1]][0], len(rendered.text))
        if later and (reply := rendered.tokens_of(later[0][0], len(rendered.text))):
            tokens = range(tokens.start, reply.start)
    elif isinstance(span, str):
        start = max(rendered.text.rfind(span.strip(), left, right) for left, right in rendered.messages)
        if start < 0:
            raise ValueError(f"The span {span!r} is not in any message.")
        tokens = rendered.tokens_of(start, start + len(span.strip()))
    else:
        start, stop = span
        if max(abs(start), abs(stop)) > len(rendered.ids):
            raise ValueError(f"The span {span} goes past the conversation's {len(rendered.ids)} tokens.")
        tokens = range(len(rendered.ids))[start:stop]
    if not tokens:
        raise ValueError(f"There is nothing to read: the span {span!r} is empty.")
    return Example(rendered.ids, tokens)
