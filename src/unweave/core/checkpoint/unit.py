"""What is known about one unit."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from unweave.core.markup import Result, token_label
from unweave.core.tables import visible

# A label is shown in place of the summary from this detection score on, if it leads its control by this margin.
TRUSTED, MARGIN = 0.85, 0.2


class Excerpt(NamedTuple):
    tokens: list[str]
    activations: list[float]


class ContextFiring(NamedTuple):
    """The units that fire after a system prompt of `opening` and `word`, by (site, id)."""

    opening: str
    word: str
    strengths: dict[tuple[str, int], float]


class Cue(TypedDict):
    token: str
    rate: float  # how often the unit fires with it


@dataclass(repr=False)
class Unit(Result):
    """A concept or a subcomponent. Its description is `at` and `after`, and needs no LLM. Its `label` is an LLM's."""

    site: str
    id: int
    rate: float  # the share of tokens at which it fires or, if it has a `context`, of contexts
    peak: float
    tokens: list[str]  # those that most tell that it fires
    summary: str
    label: str | None = None
    detection: float | None = None
    detection_shuffled: float | None = None  # the same, with another unit's label
    intruder: float | None = None
    examples: list[Excerpt] = field(default_factory=list)
    context: list[str] = field(default_factory=list)  # words before the span that fire it, strongest first
    at: list[Cue] = field(default_factory=list)  # tokens at which it fires far more, or far less, than its rate
    after: list[Cue] = field(default_factory=list)  # the same, of the token before
    promotes: list[str] = field(default_factory=list)
    suppresses: list[str] = field(default_factory=list)
    description_score: float | None = None
    description_shuffled: float | None = None  # the same, with another unit's description

    @property
    def name(self) -> str:
        """The LLM's label if it has proved itself, or else the summary."""
        proved = (self.detection or 0) >= max(TRUSTED, (self.detection_shuffled or 0) + MARGIN)
        return self.label if self.label and proved else self.summary

    @property
    def description(self) -> dict[str, list[str]]:
        """Its tokens, under the words that introduce them."""

        def raising(cues: list[Cue]) -> list[str]:
            return [cue["token"] for cue in cues if cue["rate"] > self.rate]

        lines = {
            "fires when the context holds" if self.context else "fires at": raising(self.at) or self.tokens,
            "fires after": raising(self.after),
            "is mostly silent at": [cue["token"] for cue in self.at if cue["rate"] <= self.rate],
            "is mostly silent after": [cue["token"] for cue in self.after if cue["rate"] <= self.rate],
            "promotes": self.promotes,
            "suppresses": self.suppresses,
        }
        return {words: tokens for words, tokens in lines.items() if tokens}

    def headline(self) -> str:
        return f"{self.site} #{self.id}: {visible(self.name)} (rate {self.rate:.2%})"

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        return {"it": {words: {"tokens": " ".join(map(token_label, own))} for words, own in self.description.items()}}
