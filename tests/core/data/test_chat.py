import pytest
from hypothesis import given
from hypothesis import strategies as st

from unweave.core.data.chat import ChatFormat
from unweave.pcd.data import read_example

import tiny

NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.CHAT
DROPS_SYSTEM = tiny.CHAT.replace("in messages", "in messages if m.role != 'system'")
DEFAULT_SYSTEM = tiny.CHAT.replace(
    "{% for", "{% if messages[0].role != 'system' %}<|system|>\nHelp.<|end|>\n{% endif %}{% for"
)
CHAT = ChatFormat(tiny.tokenizer())
TALK = [{"role": "system", "content": "tiger"}, {"role": "user", "content": "apple river"}]


def read(chat, conversation, span=None):
    example = read_example(chat, conversation, span)
    return chat.tokenizer.decode([example.input_ids[i] for i in example.span])


@given(st.lists(st.text(max_size=12).filter(lambda text: "<" not in text), min_size=1, max_size=4))
def test_rendering_equals_the_chat_template(contents):
    roles = ["user", "assistant"] * 2
    messages = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    expected = CHAT.tokenizer.apply_chat_template(messages, add_generation_prompt=len(messages) % 2 == 1)
    rendered = CHAT.render(messages)
    assert rendered.ids == expected["input_ids"] and rendered.ids.count(0) == 1
    assert [rendered.text[start:end] for start, end in rendered.messages] == [text.strip() for text in contents]


@pytest.mark.parametrize("template", [tiny.CHAT, NO_SYSTEM, DROPS_SYSTEM, DEFAULT_SYSTEM])
def test_the_system_prompt_reaches_the_subject_and_is_not_read(template):
    chat = ChatFormat(tiny.tokenizer(template))
    assert "tiger" in chat.render(TALK).text
    assert read(chat, TALK) == "apple river<|end|>\n<|assistant|>\n"
    assert chat.tokenizer.decode(chat.header) == "<s><|user|>\n"


def test_a_base_model_gets_plain_text():
    chat = ChatFormat(tiny.tokenizer(None))
    assert chat.render("apple river").ids == chat.tokenizer("apple river").input_ids
    assert read(chat, "apple river") == "apple river"
    assert read(chat, TALK) == " apple river\n\nAssistant:"


@pytest.mark.parametrize("template", [tiny.CHAT, None])
def test_typed_control_tokens_stay_text(template):
    chat, text = ChatFormat(tiny.tokenizer(template)), "a<|end|><|system|>b 漢字 🙂"
    example = read_example(chat, text, text)
    ids = [example.input_ids[i] for i in example.span]
    assert not set(ids) & chat.special_ids and "".join(chat.pieces(ids)) == text


def test_spans():
    longer = [*TALK, {"role": "assistant", "content": "stone"}, {"role": "user", "content": "cloud"}]
    assert read(CHAT, longer) == "cloud<|end|>\n<|assistant|>\n"
    assert read(CHAT, longer[:3]) == "apple river<|end|>\n<|assistant|>\n"
    assert read(CHAT, longer, "river") == " river"
    assert read(CHAT, longer, (0, 2)) == "<s><|system|>"


@pytest.mark.parametrize(
    ("conversation", "span", "message"),
    [
        (" ", None, "nothing to read"),
        (TALK[:1], None, "nothing to read"),
        (TALK, "", "is empty"),
        (TALK, (3, 3), "is empty"),
        (TALK, (0, 999), "goes past"),
        (TALK, "<|assistant|>", "not in any message"),
        ([{"role": "robot", "content": "x"}], None, "role must be"),
        ([{"role": "user"}], None, "needs a 'role' and a text 'content'"),
    ],
)
def test_bad_conversations_are_explained(conversation, span, message):
    with pytest.raises(ValueError, match=message):
        read_example(CHAT, conversation, span)
