"""From a question to the decoder's passes: reading, choosing and writing, in batches."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from unweave.core.data.messages import Conversation
from unweave.core.subject.generation import Prefill, pad
from unweave.pcd.data import Example, Span, answer_ids, decoder_prompt, question_text, read_example

if TYPE_CHECKING:
    from unweave.pcd.modeling import PCDForConditionalExplanation as PCD


class Query(NamedTuple):
    example: Example
    choices: Sequence[Any] | None  # texts or numbers


def make_query(model: "PCD", conversation: Conversation, question: str, choices: Any, span: Span = None) -> Query:
    if not isinstance(question, str):
        raise ValueError(f"A question is text, not {question!r}.")
    choices = None if choices is None else _checked_choices(as_list(choices))
    example = read_example(model.chat, conversation, span, model.config.template_tokens)
    example = example._replace(prompt=model.chat.encode([question_text(question, choices)])[0])
    model.subject.check_length(example.span.stop, "The conversation")
    model.subject.check_length(len(decoder_prompt(example, 0)) + 1, "The span with the question")
    return Query(example, choices)


def as_list(value: Any) -> Any:
    """An array, a series or a tensor as plain Python. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def _checked_choices(given: Any) -> list[Any]:
    choices = [] if isinstance(given, str) or not isinstance(given, Iterable) else [as_list(c) for c in given]
    if not choices or not all(isinstance(choice, str | Real) and str(choice).strip() for choice in choices):
        raise ValueError(f"`choices` must be a list of texts or numbers, none of them empty. Got {given!r}.")
    if len(choices) < 2 or min(len(set(choices)), len(set(map(str, choices)))) < len(choices):
        raise ValueError(f"`choices` needs two or more different texts. Got {given!r}.")
    return choices


def read_activations(model: "PCD", examples: Sequence[Example]) -> Float[Tensor, "batch read width"]:
    ids, _ = pad([example.input_ids[: example.span.stop] for example in examples])
    return model.read(ids, pad([example.span for example in examples])[0])


def prefill(model: "PCD", examples: Sequence[Example], vectors: Tensor) -> Prefill:
    """The decoder's pass over each example's concepts and prompt."""
    prompts = [decoder_prompt(example, model.start_id) for example in examples]
    lengths = torch.tensor([len(prompt) for prompt in prompts])
    _, mask = pad([example.span for example in examples])
    return Prefill(model.decoder, prompts, model.writing(vectors, mask, lengths.max() - lengths + 1))


def choose(model: "PCD", queries: Sequence[Query], vectors: Tensor) -> list[Float[Tensor, " choices"]]:
    """The log-probability of each choice among a query's choices."""
    choices = [answer_ids(model.chat, query.choices or ()) for query in queries]
    scores = prefill(model, [query.example for query in queries], vectors).score(choices)
    return [row.log_softmax(0) for row in scores]


def write_answers(model: "PCD", examples: Sequence[Example], vectors: Tensor, limit: int) -> list[list[int]]:
    return prefill(model, examples, vectors).generate(limit, {model.chat.end_id})
