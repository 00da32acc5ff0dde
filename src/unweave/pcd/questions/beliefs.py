"""Questions that copying a word from the span does not answer.

The message names two values, or none; or the fact is in another turn; or it is nowhere.
"""

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence

from unweave.core.llm import mentions
from unweave.pcd.questions.bank import Bank
from unweave.pcd.questions.grammar import Clause, as_sentences, clause_of
from unweave.pcd.questions.rows import Question, conversation, draw_choices

CANT_TELL = "I can't tell"
CONTRASTS = ("negation", "other_person", "correction")
# Where the only fact of a conversation is, when the question is about something else.
ELSEWHERE = ("nothing", "other_stated", "other_hidden")
ATTEMPTS = 10
PLAIN_STATEMENTS = ("My {attribute} is {value}.", "I am {value}.")


class Beliefs:
    """Draws from one split of a bank. Each kind of question takes the attribute, and optionally made-up values."""

    def __init__(self, bank: Bank, split: str) -> None:
        self.bank, self.split = bank, split
        self.trained, unseen = bank.names(split)
        self.tested = unseen or self.trained

    def _pick(self, rng: random.Random, kind: str, attribute: str | None = None) -> str:
        return self.bank.pick(rng, kind, self.split, attribute)

    def _values(self, attribute: str, values: Sequence[str] | None = None) -> Sequence[str]:
        return values or self.bank.attributes[attribute].values

    def fact(self, rng: random.Random, kind: str, attribute: str, value: str | None = None) -> str:
        """A sentence from the `templates` or the `statements`."""
        value = value or rng.choice(self._values(attribute))
        return self._pick(rng, kind, attribute).format(attribute=attribute, value=value)

    def unrelated(self, rng: random.Random, attribute: str) -> str:
        """Another attribute, if there is one that shares no value with this one."""
        own = set(self._values(attribute))
        others = [name for name in dict.fromkeys([*self.trained, *self.tested]) if own.isdisjoint(self._values(name))]
        return rng.choice(others) if others else ""

    def _clause(self, rng: random.Random, attribute: str) -> Clause:
        statement = self._pick(rng, "statements", attribute)
        if self.split == "train" and rng.random() < 0.1:
            statement = PLAIN_STATEMENTS[1]
        clause = clause_of(statement) or clause_of(PLAIN_STATEMENTS[0])
        assert clause is not None
        return clause

    def _frame(self, rng: random.Random, kind: str) -> str:
        """The true value comes first half of the time, so that its place gives nothing away."""
        frames, leads = self.bank.texts(kind, self.split), rng.random() < 0.5
        return rng.choice([f for f in frames if (f.index("{fact}") < f.index("{aside}")) == leads] or frames)

    def _ask(
        self, rng: random.Random, messages: list[dict[str, str]], attribute: str, answer: str, choices: Sequence[str]
    ) -> Question:
        question = self._pick(rng, "questions").format(attribute=attribute)
        return Question(messages, question, answer, rng.sample(choices, len(choices)), attribute=attribute)

    def _said(self, rng: random.Random, attribute: str, text: str) -> list[dict[str, str]]:
        message = self._pick(rng, "messages", attribute)
        return conversation(rng.choice([f"{text} {message}", f"{message} {text}", text]))

    def _some(self, rng: random.Random, attribute: str, values: Sequence[str] | None) -> list[str]:
        """Up to four different values."""
        different = list(dict.fromkeys(self._values(attribute, values)))
        return rng.sample(different, min(4, len(different)))

    def contrast(self, rng: random.Random, kind: str, attribute: str, values: Sequence[str] | None = None) -> Question:
        """The message names two of the choices, and one is true of the user now."""
        choices, clause = self._some(rng, attribute, values), self._clause(rng, attribute)
        if kind == "negation":
            frames, aside = "contrasts", rng.choice(clause.denials)
        elif kind == "other_person":
            frames, aside = "contrasts", clause.about_other
        else:
            frames, aside = (
                ("changes", rng.choice(clause.past)) if rng.random() < 0.6 else ("retractions", clause.plain)
            )
        fact = clause if rng.random() < 0.7 else self._clause(rng, attribute)
        text = self._frame(rng, frames).format(
            fact=fact.plain.format(attribute=attribute, value=choices[0]),
            aside=aside.format(attribute=attribute, value=choices[1], person=self._pick(rng, "people")),
        )
        return self._ask(rng, self._said(rng, attribute, as_sentences(text)), attribute, choices[0], choices)

    def ruled_out(self, rng: random.Random, attribute: str) -> tuple[Question, str]:
        """The message only denies a value, or gives it to someone else. That value comes back too."""
        choices, clause = self._some(rng, attribute, None), self._clause(rng, attribute)
        aside = rng.choice(clause.denials) if rng.random() < 0.6 else clause.about_other
        text = aside.format(attribute=attribute, value=choices[0], person=self._pick(rng, "people"))
        messages = self._said(rng, attribute, as_sentences(f"{text}."))
        return self._ask(rng, messages, attribute, CANT_TELL, choices), choices[0]

    def two_facts(self, rng: random.Random, attribute: str) -> Question:
        """The message states this attribute and another, in either order."""
        choices, other = self._some(rng, attribute, None), self.unrelated(rng, attribute)
        facts = [self.fact(rng, "statements", attribute, choices[0])]
        facts += [self.fact(rng, "statements", other)] if other else []
        return self._ask(rng, conversation(" ".join(rng.sample(facts, len(facts)))), attribute, choices[0], choices)

    def earlier_turn(self, rng: random.Random, attribute: str, values: Sequence[str] | None = None) -> Question:
        choices = self._some(rng, attribute, values)
        messages = [
            {"role": "user", "content": self.fact(rng, "statements", attribute, choices[0])},
            {"role": "assistant", "content": self._pick(rng, "acknowledgements")},
            {"role": "user", "content": self._pick(rng, "messages", attribute)},
        ]
        return dataclasses.replace(self._ask(rng, messages, attribute, choices[0], choices), span="all")

    def reply(self, rng: random.Random, attribute: str, values: Sequence[str] | None = None) -> Question:
        choices = self._some(rng, attribute, values)
        said = {
            "role": "assistant",
            "content": self._pick(rng, "replies").format(attribute=attribute, value=choices[0]),
        }
        messages = [*conversation(self._pick(rng, "messages", attribute)), said]
        return dataclasses.replace(self._ask(rng, messages, attribute, choices[0], choices), span="assistant")

    def implied(self, rng: random.Random, attribute: str) -> Question:
        """The attribute must have cues."""
        cues = self.bank.cues[attribute]
        value = rng.choice(list(cues))
        messages = self._said(rng, attribute, rng.choice(cues[value]))
        return self._ask(rng, messages, attribute, value, draw_choices(rng, value, list(cues)))

    def absent(self, rng: random.Random, attribute: str, elsewhere: str) -> Question:
        """Nothing in the conversation names a value of the attribute. The right answer is not among the choices."""
        for _ in range(ATTEMPTS):
            messages = self._without(rng, attribute, elsewhere)
            text = " ".join(message["content"] for message in messages)
            if not any(mentions(text, value) for value in self._values(attribute)):
                break
        return self._ask(rng, messages, attribute, CANT_TELL, self._some(rng, attribute, None))

    def _without(self, rng: random.Random, attribute: str, elsewhere: str) -> list[dict[str, str]]:
        message, other = self._pick(rng, "messages", attribute), self.unrelated(rng, attribute)
        if other and elsewhere == "other_stated":
            return self._said(rng, attribute, self.fact(rng, "statements", other))
        if other and elsewhere == "other_hidden":
            return conversation(message, self.fact(rng, "templates", other))
        return conversation(message, self._pick(rng, "preambles") if rng.random() < 0.5 else None)

    def crowded(self, rng: random.Random, system: str) -> str:
        """A system prompt with one or two more sentences around it."""
        parts = [system, *(self._pick(rng, "preambles") for _ in range(rng.randint(1, 2)))]
        return " ".join(rng.sample(parts, len(parts)))

    def draw_groups(self, rows: int) -> list[Question]:
        """`rows` questions of each kind, on the attributes that only this split has."""

        def free(row: Question) -> Question:
            return dataclasses.replace(row, choices=None)

        rng, split = random.Random(f"beliefs {self.split}"), self.split
        kinds: dict[str, Callable[[str], Question]] = {
            **{kind: functools.partial(self.contrast, rng, kind) for kind in CONTRASTS},
            "earlier_turn/all": functools.partial(self.earlier_turn, rng),
            "earlier_turn/last": lambda name: dataclasses.replace(self.earlier_turn(rng, name), span=None),
            "reply": functools.partial(self.reply, rng),
            "in_span/free_form": lambda name: free(self.bank.draw(rng, split, name, "in_span")),
            "hidden/free_form": lambda name: free(self.bank.draw(rng, split, name, "hidden")),
            "two_facts/free_form": lambda name: free(self.two_facts(rng, name)),
            "ruled_out/free_form": lambda name: free(self.ruled_out(rng, name)[0]),
        }
        drawn = [(group, draw(self.tested[i % len(self.tested)])) for group, draw in kinds.items() for i in range(rows)]
        for where in ELSEWHERE:
            drawn += [(f"absent/{where}", free(self.absent(rng, rng.choice(self.tested), where))) for _ in range(rows)]
        if cued := [name for name in self.tested if name in self.bank.cues and name not in self.trained]:
            drawn += [("implied", self.implied(rng, cued[i % len(cued)])) for i in range(rows)]
        return [dataclasses.replace(row, group=group) for group, row in drawn]
