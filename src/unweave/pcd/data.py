"""What a PCD trains on: text for the subject, the span that is read, and a prompt and answer for the decoder.

The decoder's input is a start token, one placeholder for each token read, the prompt, and the answer.
The start token is there because models treat their first position as an attention sink.
"""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self, TypedDict

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F

from unweave.core.data.chat import ChatFormat, Rendered
from unweave.core.reading.messages import Conversation, Messages, as_messages
from unweave.core.subject.generation import pad
from unweave.pcd.configuration import TemplateTokens

Span = str | tuple[int | None, int | None] | None

PLAIN_HEADER_TOKENS = 2  # "User:", for a subject with no chat template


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


class Sizes(NamedTuple):
    """The dimensions of a `Batch`."""

    seq: int = 0
    read: int = 0
    decoded: int = 0
    targets: int = 0

    def fitting(self, examples: Sequence[Example], multiple: int = 1) -> Self:
        """These sizes, raised to a `multiple` wherever `examples` need more."""
        needed = (
            max(row.span.stop for row in examples),
            max(len(row.span) for row in examples),
            max(len(row.span) + len(row.prompt) + len(row.answer) for row in examples),
            sum(len(row.answer) for row in examples),
        )
        return type(self)(*(max(size, need + -need % multiple) for size, need in zip(self, needed, strict=True)))


def collate(examples: Sequence[Example], start: int, least: Sizes | None = None) -> Batch:
    sizes = (least or Sizes()).fitting(examples)
    decoder_rows, places, target_ids, weights = [], list[int](), list[int](), []
    for row, example in enumerate(examples):
        prompt, count = decoder_prompt(example, start), len(example.answer)
        decoder_rows.append([*prompt, *example.answer[:-1]])
        first = row * sizes.decoded + len(prompt) - 1
        places += range(first, first + count)
        target_ids += example.answer
        weights += [1 / max(count, 1) / len(examples)] * count
    positions, mask = pad([example.span for example in examples])
    return Batch(
        input_ids=_widened(pad([example.input_ids[: example.span.stop] for example in examples])[0], sizes.seq),
        read_positions=_widened(positions, sizes.read),
        read_mask=_widened(mask, sizes.read),
        decoder_input_ids=_widened(pad(decoder_rows)[0], sizes.decoded),
        target_positions=_widened(torch.tensor(places, dtype=torch.long), sizes.targets),
        target_ids=_widened(torch.tensor(target_ids, dtype=torch.long), sizes.targets),
        target_weights=_widened(torch.tensor(weights), sizes.targets),
    )


def _widened(tensor: Tensor, size: int) -> Tensor:
    return F.pad(tensor, (0, max(0, size - tensor.shape[-1])))


def window_examples(windows: Int[Tensor, "batch seq"], middle: int, suffix: int) -> list[Example]:
    """Each window ends in its middle and its suffix. What comes before them is only context."""
    end = windows.shape[1] - suffix
    return [Example(row[:end], range(end - middle, end), answer=row[end:]) for row in windows.tolist()]


def question_text(question: str, choices: Sequence[Any] | None = None) -> str:
    """An empty question asks the decoder to continue the text, as in pretraining."""
    options = f"\nOptions: {'; '.join(map(str, choices))}" if choices else ""
    return f"\n{question}{options}\nAnswer:" if question or choices else ""


def answer_ids(chat: ChatFormat, answers: Sequence[Any]) -> list[list[int]]:
    """Each answer with the token that ends it, so that no choice gains by being the start of another."""
    return [[*ids, chat.end_id] for ids in chat.encode([f" {answer}" for answer in answers])]


def read_example(
    chat: ChatFormat, conversation: Conversation, span: Span = None, template_tokens: TemplateTokens = "after"
) -> Example:
    """The subject's tokens for a conversation, and which of them are read.

    `span` is None for the last user turn, "assistant" for the last reply, or "all" for every message, each with
    its `template_tokens`. Any other string is the last place where that text stands in a message, and
    (start, stop) are token positions, as in a slice.
    """
    messages = as_messages(conversation)
    rendered = chat.render(messages)
    if span == "all":
        written = [i for i, message in enumerate(messages) if message["content"].strip()]
        tokens = _turns(chat, rendered, written[0], written[-1], template_tokens) if written else range(0)
    elif span is None or span == "assistant":
        turn = _last_turn(messages, span or "user")
        tokens = _turns(chat, rendered, turn, turn, template_tokens)
    elif isinstance(span, str):
        start = max(rendered.text.rfind(span.strip(), left, right) for left, right in rendered.messages)
        if start < 0:
            raise ValueError(f"The span {span!r} is not in any message.")
        tokens = rendered.tokens_of(start, start + len(span.strip()))
    else:
        tokens = _positions(span, len(rendered.ids))
    if not tokens:
        raise ValueError(f"There is nothing to read: the span {span!r} is empty.")
    return Example(rendered.ids, tokens)


def opening_example(chat: ChatFormat, conversation: Conversation) -> Example:
    """Its span is the template tokens that open the last user turn. There may be none."""
    messages = as_messages(conversation)
    rendered = chat.render(messages)
    return Example(rendered.ids, _opening(chat, rendered, _last_turn(messages, "user")))


def _last_turn(messages: Messages, role: str) -> int:
    turns = [i for i, message in enumerate(messages) if message["role"] == role]
    if not turns or not messages[turns[-1]]["content"].strip():
        raise ValueError(f"There is nothing to read: the last {role} message is missing or empty.")
    return turns[-1]


def _opening(chat: ChatFormat, rendered: Rendered, turn: int) -> range:
    """The turn's header. It never takes in an earlier message, or the first token, which is an attention sink."""
    stop = rendered.tokens_of(*rendered.messages[turn]).start
    earlier = (rendered.tokens_of(*message).stop for message in rendered.messages[:turn])
    header = [id for id in chat.header if id not in chat.bos]
    length = len(header) or PLAIN_HEADER_TOKENS
    nearby = range(min(stop, max(1, stop - 2 * length, *earlier)), stop)
    starts = [i for i in nearby if [rendered.ids[i]] == header[:1]]  # another role's name may take more tokens
    return range(starts[-1], stop) if starts else nearby[-length:]


def _turns(chat: ChatFormat, rendered: Rendered, first: int, last: int, template_tokens: TemplateTokens) -> range:
    words = rendered.tokens_of(rendered.messages[first][0], rendered.messages[last][1])
    start = _opening(chat, rendered, first).start if template_tokens in ("before", "both") else words.start
    if template_tokens in ("before", "none"):
        return range(start, words.stop)
    later = (rendered.tokens_of(message[0], len(rendered.text)) for message in rendered.messages[last + 1 :])
    return range(start, (next(later, None) or range(len(rendered.ids), 0)).start)


def _positions(span: Any, length: int) -> range:
    ends = list(span) if isinstance(span, Iterable) else []
    if len(ends) != 2 or not all(end is None or isinstance(end, Integral) for end in ends):
        raise ValueError(f'A span is "all", "assistant", a piece of a message, or (start, stop). Got {span!r}.')
    if max(abs(end or 0) for end in ends) > length:
        raise ValueError(f"The span {span} goes past the conversation's {length} tokens.")
    return range(length)[ends[0] : ends[1]]
