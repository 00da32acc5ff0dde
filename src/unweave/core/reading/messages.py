"""Chat messages in the forms that people keep them, and the thinking inside a reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, Any]
Messages = Sequence[Mapping[str, Any]]
Conversation = str | Messages

ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_SHAREGPT_ROLES |= {"function_call": "assistant", "observation": "tool"}
# What a template may write besides a message's content.
_EXTRAS = ("name", "reasoning_content", "thinking", "tool_calls", "tool_call_id")

THINKING_OPENS = re.compile(r"<(?:\w+:)?(?:think|thinking|thought)>|\[THINK\]")
THINKING_CLOSES = re.compile(r"</(?:\w+:)?(?:think|thinking|thought)>|\[/THINK\]")


def as_messages(conversation: Conversation | Mapping[str, Any]) -> list[Message]:
    """A string is one user turn. A message has `role` and `content`, or ShareGPT's `from` and `value`."""
    if isinstance(conversation, str):
        return [{"role": "user", "content": conversation}]
    given = [conversation] if isinstance(conversation, Mapping) else conversation
    if not (messages := [_as_message(message) for message in given]):
        raise ValueError("The conversation has no messages.")
    return messages


def _as_message(message: Any) -> Message:
    fields = message if isinstance(message, Mapping) else {}
    fields = {name: value for name, value in fields.items() if value is not None}  # tables fill gaps with nulls
    extras = {name: fields[name] for name in _EXTRAS if name in fields and len(fields[name])}
    content = fields.get("content", fields.get("value", "" if "tool_calls" in extras else None))
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(f"A message needs a 'role' and a text 'content'. Got {message!r:.200}.")
    given = fields.get("role", fields.get("from"))
    role = str(given).strip().lower()
    if (role := _SHAREGPT_ROLES.get(role, role)) not in ROLES:
        raise ValueError(f"A message's role must be one of {ROLES}, not {given!r}.")
    return {"role": role, "content": content} | extras


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def without_thinking(reply: str) -> str:
    """What follows a reply's thinking. A reply that was cut off while it thought has no answer."""
    answer = THINKING_CLOSES.split(reply)[-1]
    return THINKING_OPENS.split(answer)[0].strip()


def is_only_thinking(reply: str) -> bool:
    return THINKING_OPENS.search(reply) is not None and not without_thinking(reply)
