"""Declaring and checking the fields of configs and training arguments."""

import dataclasses
import difflib
import typing
from collections.abc import Iterable
from typing import Any, Literal


def setting(default: Any, help: str, *, at_least: float | None = None, at_most: float | None = None) -> Any:
    """A dataclass field with its help text, which also serves its command-line flag, and its bounds."""
    metadata = {"help": help, "at_least": at_least, "at_most": at_most}
    return dataclasses.field(default=default, metadata=metadata)


def check_settings(owner: Any) -> None:
    """Refuse values outside the bounds or the `Literal` of their `setting`."""
    for field in dataclasses.fields(owner):
        if "at_least" not in field.metadata or (value := getattr(owner, field.name)) is None:
            continue
        low, high = field.metadata["at_least"], field.metadata["at_most"]
        if low is not None and not value >= low:
            raise ValueError(f"{field.name} must be at least {low}, not {value}.")
        if high is not None and not value <= high:
            raise ValueError(f"{field.name} must be at most {high}, not {value}.")
        if typing.get_origin(field.type) is Literal and value not in typing.get_args(field.type):
            raise ValueError(f"{field.name} must be one of {typing.get_args(field.type)}, not {value!r}.")


def refuse_unknown(given: Iterable[str], known: Iterable[str], kind: str = "setting") -> None:
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            raise ValueError(f"Unknown {kind} {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
