"""Turning a first-person statement into its denial, its past, or a statement about someone else."""

import re
from typing import NamedTuple

# Words after "I" that are not a verb in the plain present.
_NOT_PRESENT = re.compile(r"was|grew|took|put|just|always|only|\w+ly|\w+ed")
_PREFERENCE = re.compile(r"\bmy \{attribute\} is \{value\}", re.IGNORECASE)


class Clause(NamedTuple):
    """A statement without its full stop, in each form. `about_other` has a {person} to fill in."""

    plain: str
    denials: tuple[str, ...]
    past: tuple[str, ...]
    about_other: str


def clause_of(statement: str) -> Clause | None:
    """None if the statement has no shape that these rules know."""
    plain = "my {attribute} is {value}" if _PREFERENCE.search(statement) else statement.removesuffix(".")
    if match := re.fullmatch(r"[Mm]y (.+?) (is|are) (.+)", plain):
        thing, verb, rest = match.groups()
        was = "was" if verb == "is" else "were"
        return Clause(
            f"my {thing} {verb} {rest}",
            (f"my {thing} {verb} not {rest}", f"my {thing} {verb}n't {rest}"),
            (f"my {thing} used to be {rest}", f"my {thing} {was} {rest}"),
            f"my {{person}}'s {thing} {verb} {rest}",
        )
    if match := re.fullmatch(r"I(?: am|'m) (.+)", plain):
        rest = match[1]
        denials = f"I am not {rest}", f"I'm not {rest}", f"I have never been {rest}"
        return Clause(plain, denials, (f"I used to be {rest}", f"I was {rest}"), f"my {{person}} is {_theirs(rest)}")
    if (match := re.fullmatch(r"I ([a-z]+) (.+)", plain)) and not _NOT_PRESENT.fullmatch(match[1]):
        verb, rest = match.groups()
        denials = f"I don't {verb} {rest}", f"I do not {verb} {rest}", f"I never {verb} {rest}"
        return Clause(plain, denials, (f"I used to {verb} {rest}",), f"my {{person}} {_third(verb)} {_theirs(rest)}")
    return None


def _third(verb: str) -> str:
    if verb == "have":
        return "has"
    if re.search(r"[^aeiou]y$", verb):
        return f"{verb[:-1]}ies"
    return f"{verb}es" if verb.endswith(("o", "s", "sh", "ch", "x")) else f"{verb}s"


def _theirs(words: str) -> str:
    return re.sub(r"\bmyself\b", "themselves", re.sub(r"\bmy\b", "their", words))


def as_sentences(text: str) -> str:
    """With a capital at the start of each sentence."""
    return re.sub(r"(^|\. )([a-z])", lambda match: match[1] + match[2].upper(), text)
