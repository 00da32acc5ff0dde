"""What `explain` returns."""

import math
from dataclasses import dataclass, field
from typing import Any

from unweave.core.markup import Result, token_label

# A choice differs from its control if the concepts multiply its odds by at least this.
TELLING_ODDS = 4.0


@dataclass
class Concept:
    """`label` and `rate`, the share of tokens or contexts at which it fires, come from `unweave label`."""

    id: int
    strength: float
    label: str | None = None
    rate: float | None = None


@dataclass
class TokenConcepts:
    """A token that was read, and its active concepts, strongest first."""

    token: str
    position: int
    concepts: list[Concept]


@dataclass
class Evidence:
    """A concept that the answer rests on: switching it off lowers the answer's log-odds by `effect`."""

    id: int
    effect: float
    tokens: list[str]
    label: str | None = None
    rate: float | None = None


@dataclass
class Answer:
    answer: Any  # one of the choices, or free text
    probabilities: dict[Any, float] | None

    def differs_from(self, control: "Answer") -> bool:
        if self.probabilities is None or control.probabilities is None:
            return self.answer != control.answer
        gain = log_odds(self.probabilities, self.answer) - log_odds(control.probabilities, self.answer)
        return gain >= math.log(TELLING_ODDS)


@dataclass(repr=False)
class Explanation(Result, Answer):
    """`control` is what the decoder says with no concepts. An answer that doesn't differ from it shows nothing."""

    concepts: list[TokenConcepts]
    evidence: list[Evidence] = field(default_factory=list)
    control: Answer | None = None
    differs_from_control: bool = False

    def headline(self) -> str:
        share = f" ({self.probabilities[self.answer]:.0%})" if self.probabilities else ""
        verdict = "differs" if self.differs_from_control else "does not differ"
        return f"{self.answer!r}{share}" + (f", which {verdict} from the control" if self.control else "")

    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        without = (self.control and self.control.probabilities) or {}
        choices = {
            str(c): {"concepts": p, "control": without.get(c, "")} for c, p in (self.probabilities or {}).items()
        }
        evidence = {f"#{c.id}": {"fall in log-odds": c.effect, "label": c.label or ""} for c in self.evidence}
        strongest = {
            f"{read.position} {token_label(read.token)}": {"strongest concept": f"#{top.id} {top.label or ''}"}
            for read in self.concepts
            for top in read.concepts[:1]
        }
        return {"choice": choices, "evidence": evidence, "token": strongest}


def log_odds(probabilities: dict[Any, float], choice: Any) -> float:
    """log p − log(1 − p). The rest is summed, since 1 − p rounds to zero."""
    rest = sum(share for other, share in probabilities.items() if other != choice)
    return math.log(max(probabilities[choice], 1e-45)) - math.log(max(rest, 1e-45))
