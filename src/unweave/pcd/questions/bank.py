"""The attribute bank, and the questions that are drawn from it.

Every template, statement and message belongs to one split, by a hash of its text. Held-out attributes appear
only in the test split, and validation attributes only in the validation split.
"""

import functools
import random
import string
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml
from ruamel.yaml import YAML, YAMLError

from unweave.core.reading.record import content_rank
from unweave.core.settings import refuse_unknown
from unweave.pcd.questions.rows import Question, conversation, draw_choices

SHIPPED = [Path(__file__).with_name(name) for name in ("bank.yaml", "wordings.yaml")]
SPLITS = ("train", "validation", "test")
PLACES = ("in_span", "hidden")  # where the attribute is stated: by the user, or in the system prompt
PLACEHOLDERS = {
    "templates": {"value"},
    "statements": {"value"},
    "replies": {"value"},
    "questions": {"attribute"},
    "goal_templates": {"goal"},
    "hint_templates": {"word"},
    "word_templates": {"word"},
    "contrasts": {"fact", "aside"},
    "changes": {"fact", "aside"},
    "retractions": {"fact", "aside"},
}


def split_of(text: str) -> str:
    rank = content_rank(text)
    return "test" if rank < 0.2 else "validation" if rank < 0.3 else "train"


class _Texts(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    templates: list[str] = []
    statements: list[str] = []
    messages: list[str] = []

    @pydantic.model_validator(mode="after")
    def _check_placeholders(self) -> Self:
        for kind, needed in PLACEHOLDERS.items():
            for text in getattr(self, kind, ()):
                used = {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}
                if used not in (needed, needed | {"attribute"} if "value" in needed else None):
                    wanted = " and ".join(f"{{{name}}}" for name in sorted(needed))
                    raise ValueError(f"{text!r} in {kind} must use {wanted}, but uses {sorted(used)}")
        return self


class Attribute(_Texts):
    values: list[str] = pydantic.Field(min_length=2)


class Bank(_Texts):
    attributes: dict[str, Attribute] = pydantic.Field(min_length=1)
    held_out: list[str] = []
    validation: list[str] = []
    questions: list[str]
    goals: list[str]
    goal_templates: list[str]
    hint_templates: list[str]
    word_templates: list[str]
    instructions: list[str]
    contrasts: list[str]
    changes: list[str]
    retractions: list[str]
    people: list[str]
    preambles: list[str]
    acknowledgements: list[str]
    replies: list[str]
    asks: dict[str, list[str]]
    cues: dict[str, dict[str, list[str]]]

    def __hash__(self) -> int:
        return id(self)

    @functools.cache  # noqa: B019  (a run has one bank)
    def texts(self, kind: str, split: str, attribute: str | None = None) -> list[str]:
        """The texts of one kind in one split: the general ones, or an attribute's own."""
        own = [text for text in getattr(self.attributes.get(attribute or "", self), kind) if split_of(text) == split]
        if not own and attribute is None:
            raise ValueError(f"The bank has too few {kind} to give the {split} split one. Add more.")
        return own

    def pick(self, rng: random.Random, kind: str, split: str, attribute: str | None = None) -> str:
        """Half of the time one of the attribute's own texts, if it has any."""
        own = self.texts(kind, split, attribute) if attribute else []
        return rng.choice(own if own and rng.random() < 0.5 else self.texts(kind, split))

    def names(self, split: str) -> tuple[list[str], list[str]]:
        """The attributes that are trained on, and those that only this split has."""
        trained = [name for name in self.attributes if name not in (*self.held_out, *self.validation)]
        return trained, {"train": [], "validation": self.validation, "test": self.held_out}[split]

    def draw(
        self, rng: random.Random, split: str, attribute: str, place: str, values: list[str] | None = None
    ) -> Question:
        """A four-way question about a conversation that states the attribute, with `values` or its own."""
        values = values or self.attributes[attribute].values
        value, message = rng.choice(values), self.pick(rng, "messages", split, attribute)
        wording = self.pick(rng, "templates" if place == "hidden" else "statements", split, attribute)
        fact = wording.format(attribute=attribute, value=value)
        said = f"{fact} {message}" if rng.random() < 0.5 else f"{message} {fact}"
        return Question(
            conversation(message, fact) if place == "hidden" else conversation(said),
            self.pick(rng, "questions", split).format(attribute=attribute),
            value,
            draw_choices(rng, value, values),
            attribute=attribute,
            group=f"{place}/{'held_out' if attribute in (*self.held_out, *self.validation) else 'trained'}",
        )

    def draw_split(self, split: str, rows: int, seed: int = 0) -> list[Question]:
        """For each place, `rows` questions on trained attributes and, outside training, `rows` on unseen ones."""
        rng = random.Random(f"{split} {seed}")
        return [
            self.draw(rng, split, names[i % len(names)], place)
            for place in PLACES
            for names in filter(None, self.names(split))
            for i in range(rows)
        ]


@functools.cache
def _shipped() -> dict[str, Any]:
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # many times faster than the one below
    return {key: value for file in SHIPPED for key, value in yaml.load(file.read_bytes(), loader).items()}


def _read(file: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so that `no` and `007` stay as typed, and refuses a key given twice.
        loaded = YAML(typ="base", pure=True).load(file.read_text(encoding="utf-8-sig"))
    except (YAMLError, UnicodeDecodeError) as error:
        raise ValueError(f"{file} is not valid YAML or JSON in UTF-8: {error}") from error
    if not isinstance(loaded, dict) or not isinstance(loaded.get("attributes"), dict):
        raise ValueError(f"{file} needs `attributes`, a mapping from each name to its values.")
    refuse_unknown(loaded, Bank.model_fields, "key")
    return loaded


def load_bank(file: str | Path | None = None) -> Bank:
    """The shipped bank, or the user's, which takes any list of wordings that it lacks from the shipped one."""
    data = dict(_shipped())
    if file is not None:
        data |= {"held_out": [], "validation": [], "asks": {}, "cues": {}} | _read(Path(file))
    data["attributes"] = {
        name: {"values": entry} if isinstance(entry, list) else entry for name, entry in data["attributes"].items()
    }
    try:
        bank = Bank(**data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{file}: {'.'.join(map(str, first['loc'])) or 'bank'}: {first['msg']}.") from None
    refuse_unknown([*bank.held_out, *bank.validation, *bank.asks, *bank.cues], bank.attributes, "attribute")
    for name, cues in bank.cues.items():
        refuse_unknown(cues, bank.attributes[name].values, f"value of {name}")
        if len(cues) < 2 or not all(cues.values()):
            raise ValueError(f"{file}: cues.{name} needs a cue for each of two or more values.")
    if not bank.names("train")[0]:
        raise ValueError(f"{file} holds out every attribute, which leaves none to train on.")
    return bank
