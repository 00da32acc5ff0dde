"""Questions that copying a word does not answer, and the spans that they are read from."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unweave.core.data.chat import ChatFormat
from unweave.core.llm import mentions
from unweave.pcd.data import read_example
from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.beliefs import CANT_TELL, CONTRASTS, Beliefs
from unweave.pcd.questions.grammar import clause_of
from unweave.pcd.questions.tasks import BELIEF_TASKS, RECALL_TASKS, Tasks

import tiny

BANK, CHAT = load_bank(), ChatFormat(tiny.tokenizer())
TASKS, TEST_ROWS = Tasks(CHAT, BANK), Beliefs(BANK, "test").draw_groups(120)
TALK = [
    {"role": role, "content": word}
    for role, word in zip(("system", "user", "assistant", "user"), ("piano", "tiger", "lemon", "cloud"), strict=True)
]


@pytest.mark.parametrize(
    ("statement", "denial", "past", "other"),
    [
        ("I study {value}.", "I don't study {value}", "I used to study {value}", "my {person} studies {value}"),
        ("I'm a {value}.", "I am not a {value}", "I used to be a {value}", "my {person} is a {value}"),
        (
            "My cats are {value}.",
            "my cats are not {value}",
            "my cats used to be {value}",
            "my {person}'s cats are {value}",
        ),
    ],
)
def test_statements_are_denied_put_in_the_past_and_given_to_others(statement, denial, past, other):
    clause = clause_of(statement)
    assert (clause.denials[0], clause.past[0], clause.about_other) == (denial, past, other)
    assert clause_of("I switched to {value}.") is None


@pytest.mark.parametrize("kind", CONTRASTS)
def test_neither_naming_nor_order_gives_a_contrast_away(kind):
    firsts = []
    for row in (row for row in TEST_ROWS if row.group == kind):
        text = row.messages[0]["content"]
        places = {c: found.start() for c in row.choices if (found := re.search(rf"(?<![\w-]){c}(?![\w-])", text))}
        assert row.answer in places and len(places) >= 2 and row.attribute in BANK.held_out
        firsts.append(min(places, key=places.get) == row.answer)
    assert 0.3 < sum(firsts) / len(firsts) < 0.7


def test_absent_and_implied_values_are_not_named():
    absent = [row for row in TEST_ROWS if row.group.startswith("absent")]
    assert len(absent) == 360 and {(row.answer, row.choices) for row in absent} == {(CANT_TELL, None)}
    named = [row for row in absent for v in BANK.attributes[row.attribute].values if mentions(str(row.messages), v)]
    assert not named
    assert not [
        cue for cues in BANK.cues.values() for value, own in cues.items() for cue in own if mentions(cue, value)
    ]


@given(st.sampled_from([*BELIEF_TASKS, *RECALL_TASKS[:-1]]), st.integers(0, 10**6))
def test_a_varied_question_can_still_be_answered(task, seed):
    rng = random.Random(seed)
    for _ in range(10):
        row = TASKS.varied(rng, getattr(TASKS, task)(rng))
        assert row.choices is None or (row.answer in row.choices and len(set(row.choices)) >= 2)
        assert row.attribute not in (*BANK.held_out, *BANK.validation)


@pytest.mark.parametrize(
    ("span", "template_tokens", "text"),
    [
        (None, "before", "<|user|>\ncloud"),
        (None, "none", "cloud"),
        (None, "both", "<|user|>\ncloud<|end|>\n<|assistant|>\n"),
        ("assistant", "before", "<|assistant|>\nlemon"),
        ("all", "none", "piano<|end|>\n<|user|>\ntiger<|end|>\n<|assistant|>\nlemon<|end|>\n<|user|>\ncloud"),
        ((-3, None), "before", "\n<|assistant|>\n"),
    ],
)
def test_spans(span, template_tokens, text):
    example = read_example(CHAT, TALK, span, template_tokens)
    assert CHAT.tokenizer.decode(example.input_ids[example.span.start : example.span.stop]) == text


def test_an_opening_never_takes_in_the_system_prompt():
    chat = ChatFormat(tiny.tokenizer("{% for m in messages %}{{ m.content }}\n{% endfor %}"))
    example = read_example(chat, TALK[:2], None, "before")
    assert chat.decode(example.input_ids[example.span.start : example.span.stop]).strip() == "tiger"
    with pytest.raises(ValueError, match="last assistant message is missing"):
        read_example(CHAT, TALK[:2], "assistant")
