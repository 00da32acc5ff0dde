"""Naming matrices by a part of their name."""

import fnmatch
import itertools
from collections.abc import Collection, Iterable


def matches(name: str, pattern: str) -> bool:
    """Whether a glob covers a run of whole parts of a module's name, as `q_proj` or `layers.2.mlp` may."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each module's name without the leading parts that all of them share."""
    names = list(names)
    levels = zip(*(name.split(".")[:-1] for name in names), strict=False)
    shared = ".".join(parts[0] for parts in itertools.takewhile(lambda parts: len(set(parts)) == 1, levels))
    return {name: name.removeprefix(f"{shared}.") for name in names}


def matching_names(pattern: str, names: Collection[str]) -> list[str]:
    return [pattern] if pattern in names else [name for name in names if matches(name, pattern)]


def one_name(pattern: str, names: Collection[str]) -> str:
    if len(matched := matching_names(pattern, names)) != 1:
        raise ValueError(f"{pattern!r} must match one matrix of: {', '.join(matched or names)}.")
    return matched[0]


class ByMatrix[V](dict[str, V]):
    """Its keys are full names. Looking up a pattern finds the one that it matches."""

    def __missing__(self, pattern: str) -> V:
        try:
            return self[one_name(pattern, self)]
        except ValueError as error:
            raise KeyError(str(error)) from None
