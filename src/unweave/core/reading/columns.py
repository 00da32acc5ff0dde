"""From a table's rows to documents: which column holds them, and whether as text, token ids or chats."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from unweave.core.reading.grids import column_key
from unweave.core.reading.messages import Message, as_messages
from unweave.core.reading.record import Document

Columns = tuple[str, ...]

# The columns that are known by name, the first preferred. Several together make a chat.
LAYOUTS: tuple[Columns, ...] = (
    ("input_ids",),
    ("text",),
    ("messages",),
    ("conversations",),
    ("conversation",),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("content",),
)
KNOWN_COLUMNS = frozenset(name for layout in LAYOUTS for name in layout)
SAMPLE_ROWS = 100

_METADATA = re.compile(r"(.*_)?(id|uuid|url|uri|link|path|file|hash|source|date|timestamp|label|split|meta(data)?)")
_NUMBER = re.compile(r"[-+\d\s.,:/%eE]*|true|false", re.IGNORECASE)
_WRITTEN_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_BROKEN_CHARACTER = re.compile("[\ud800-\udfff]")  # half of an emoji, where a scraper cut the text


def choose_columns(rows: Iterable[Any], wanted: str | None, required: bool = True) -> Columns:
    """The column of documents, or those of a prompt and its reply. Rows that are documents themselves have none.

    Unless it is `required`, a table may lack the `wanted` column.
    """
    sample = itertools.takewhile(lambda row: isinstance(row, Mapping), itertools.islice(rows, SAMPLE_ROWS))
    kinds: dict[str, set[str]] = {}
    for row in sample:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(_kind(value))
    if not kinds:
        return ()
    names = {column_key(name): name for name in kinds}
    if wanted and (wanted in kinds or column_key(wanted) in names):
        return (wanted if wanted in kinds else names[column_key(wanted)],)
    candidates = [name for name, seen in kinds.items() if _may_hold_documents(name, seen)]
    if not wanted or not required:
        filled = [name for name, seen in kinds.items() if seen != {"empty"}]
        if layout := _known_layout(filled) or _known_layout(kinds):
            return layout
        chats = [name for name in candidates if "chat" in kinds[name]]
        candidates = chats or candidates
        # A lone name with spaces is more likely the first text of a file that has no header.
        if len(candidates) == 1 and (len(kinds) > 1 or str(candidates[0]).isidentifier()):
            return (candidates[0],)
    could = f" It could be any of {candidates}." if len(candidates) > 1 else ""
    raise ValueError(
        f"Found no {wanted or 'text'!r} column among {list(kinds)}.{could} Name the right one in `text_column`."
    )


def documents(rows: Iterable[Any], columns: Columns) -> Iterator[Document]:
    """The text, token ids or chat in each row that has any."""
    for number, row in enumerate(rows, 1):
        try:
            document = _from_row(row, columns) if isinstance(row, Mapping) else _from_cell(_plain(row))
        except ValueError as error:
            raise ValueError(f"Row {number} can't be used. {error}") from None
        if document:
            yield document


def written_list(cell: Any) -> Any:
    """The list that a CSV cell holds, as JSON or as Python prints it. Any other cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(parsed := parse(cell.strip()), list):
                    return parsed
    return _plain(cell)


def written_chat(cell: Any) -> Any:
    """The messages that a CSV cell holds. Any other text stays text, even if it is JSON."""
    if not isinstance(cell, str) or not _WRITTEN_CHAT.match(cell):
        return _plain(cell)
    if isinstance(messages := written_list(cell), str):
        raise ValueError(f"Its messages are not valid JSON: {cell!r:.80}.")
    return messages


def _plain(cell: Any) -> Any:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return None if isinstance(cell, float) and cell != cell else cell  # pandas marks a gap with NaN


def _kind(cell: Any) -> str:
    """One of: empty, chat, prose, text (which is short), nested (which may hold documents), and other."""
    cell = _plain(cell)
    if cell is None or cell == "" or cell == []:
        return "empty"
    if isinstance(cell, str):
        if _NUMBER.fullmatch(cell):
            return "other"
        return "chat" if _WRITTEN_CHAT.match(cell) else "prose" if len(cell) >= 40 and " " in cell else "text"
    if isinstance(cell, list | tuple) and isinstance(cell[0], Mapping) and {"role", "from"} & set(cell[0]):
        return "chat"
    parts = list(cell.values()) if isinstance(cell, Mapping) else cell if isinstance(cell, list | tuple) else []
    are_ids = len(parts) > 8 and isinstance(parts[0], int)
    return "nested" if are_ids or any(_kind(part) in ("prose", "nested", "chat") for part in parts[:8]) else "other"


def _may_hold_documents(name: str, kinds: set[str]) -> bool:
    """A column that is empty so far may fill later, unless it has no name either."""
    if kinds & {"prose", "chat"}:
        return True
    if _METADATA.fullmatch(key := column_key(name)):
        return False
    return not key.startswith("column_") if kinds == {"empty"} else bool(kinds & {"text", "nested"})


def _known_layout(names: Iterable[str]) -> Columns:
    keys = {column_key(name): name for name in names}
    layout = next((layout for layout in LAYOUTS if all(key in keys for key in layout)), ())
    return tuple(keys[key] for key in layout)


def _from_row(row: Mapping[str, Any], columns: Columns) -> Document | None:
    if not columns or columns[0] not in row:  # files that were joined may differ in their columns
        columns = _known_layout(row)
    if not columns:
        return None
    if len(columns) > 1:
        return _exchange(row, *columns)
    key, cell = column_key(columns[0]), _plain(row[columns[0]])
    if key == "input_ids" and cell:
        ids, mask = written_list(cell), written_list(row.get("attention_mask"))
        if isinstance(ids, str):
            raise ValueError(f"Its input_ids must be a list of numbers, not {ids!r:.80}.")
        return _from_cell(list(itertools.compress(ids, mask)) if mask else ids)
    if key not in ("text", "content"):
        cell = written_chat(cell)
    if _kind(cell) == "chat" and not isinstance(cell, str):
        return _with_system(row, as_messages(cell))
    return _from_cell(str(cell) if isinstance(cell, int | float) else cell)


def _exchange(row: Mapping[str, Any], prompt: str, reply: str) -> Document | None:
    """A prompt and its reply, each text or messages. An instruction may have an `input` or a `context`."""
    asked, answered = (written_chat(row.get(name)) for name in (prompt, reply))
    if _kind(asked) == "empty" and _kind(answered) == "empty":
        return None
    if not isinstance(asked, list):
        parts = (asked, *(row.get(name) for name in ("input", "context")))
        asked = [{"role": "user", "content": "\n\n".join(str(part) for part in parts if _kind(part) != "empty")}]
    if not isinstance(answered, list):
        answered = [] if _kind(answered) == "empty" else [{"role": "assistant", "content": str(answered)}]
    return _with_system(row, as_messages(asked + answered))


def _with_system(row: Mapping[str, Any], messages: list[Message]) -> Document | None:
    system = row.get("system") or row.get("system_prompt")
    if isinstance(system, str) and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": system}, *messages]
    return _from_cell(messages)


def _from_cell(cell: Any) -> Document | None:
    if cell is None or isinstance(cell, str):
        return clean_text(cell) if cell and not cell.isspace() else None
    if isinstance(cell, list | tuple) and all(isinstance(item, int) for item in cell[:1]):
        return cell
    if isinstance(cell, list | tuple) and isinstance(cell[0], Mapping):
        messages = [message | {"content": clean_text(message["content"])} for message in as_messages(cell)]
        return messages if any(message["content"].strip() for message in messages) else None
    raise ValueError(f"A document must be text or a list of token ids or of messages, not {cell!r:.80}.")


def clean_text(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return text if text.isascii() else _BROKEN_CHARACTER.sub("\ufffd", text)
