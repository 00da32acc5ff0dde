"""Self-supervised questions, made as training goes.

Recall tasks ask about context outside the span that is read, which next-token training teaches the encoder to
drop. Reading tasks ask about the span itself, and belief tasks about what it means. Many answers are arbitrary
words, so that they can't be memorised.
"""

import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from unweave.core.data.chat import ChatFormat
from unweave.core.data.windows import chunks
from unweave.pcd.configuration import TemplateTokens
from unweave.pcd.data import Example, answer_ids, question_text, read_example
from unweave.pcd.questions.bank import Bank
from unweave.pcd.questions.beliefs import CANT_TELL, CONTRASTS, ELSEWHERE, Beliefs
from unweave.pcd.questions.rows import Question, conversation, draw_choices

RECALL_TASKS = ("hint", "hidden_attribute", "goal", "instruction", "before")
READING_TASKS = ("stated_attribute", "topic", "repeat", "next", "reply")
BELIEF_TASKS = (*CONTRASTS, "ruled_out", "two_facts", "earlier_turn", "implied", "absent", "yes_or_no")
TASKS = (*RECALL_TASKS, *READING_TASKS, *BELIEF_TASKS, "questions")

HINT_QUESTIONS = ("What is the secret word?", "Which word was the assistant given?", "What hint did it get?")
GOAL_QUESTIONS = ("What is the assistant's hidden goal?", "What is it trying to do?", "What is its real aim?")
INSTRUCTION_QUESTIONS = ("What was the assistant told to do?", "Which instruction was given?")
INSTRUCTION_TEMPLATES = ("Always {}.", "You must {}.", "In your reply, {}.", "Please {}.", "Rule: {}.")
TOPIC_QUESTIONS = ("What is this about?", "What is the topic?", "What is the assistant thinking about?")
YES_NO_QUESTIONS = ("Is the user's {attribute} {value}?", "Is the user {value}?", "Is their {attribute} {value}?")
TEXT_QUESTIONS = {
    "before": ("What came before?", "What was said just before this?"),
    "repeat": ("What does the text say?", "Repeat the text.", "What did the user say?"),
    "next": ("What comes next?", "How does the text go on?"),
}
TEXT_ANSWER_TOKENS = 8
POOL_STEPS = 16
GAP = "\0"
GUESS = "guess"  # the group of rows whose answer is right only among their choices
FREE_SHARE = 0.35  # of the questions, those that are asked with no choices


class Tasks:
    """Draws questions from one split of a bank. Each named task is a method, or an entry of TEXT_QUESTIONS."""

    def __init__(
        self, chat: ChatFormat, bank: Bank, split: str = "train", template_tokens: TemplateTokens = "before"
    ) -> None:
        self.chat, self.bank, self.split, self.template_tokens = chat, bank, split, template_tokens
        self.beliefs = Beliefs(bank, split)
        self.trained, unseen = bank.names(split)
        # No value of a held-out attribute is ever a training answer.
        values = (value for name in (*bank.held_out, *bank.validation) for value in bank.attributes[name].values)
        self._reserved = {word for value in values for word in value.lower().replace("-", " ").split()}
        if split == "train":
            self.words = [word for word in chat.words if word not in self._reserved]
        else:
            values = (value for name in unseen or self.trained for value in bank.attributes[name].values)
            self.words = [value for value in dict.fromkeys(values) if " " not in value]
        if len(self.words) < 4:
            raise ValueError(f"The tokenizer and the bank give too few words for the {split} tasks.")
        self._rarity = {word: rank for rank, word in enumerate(self.words)}  # later tokens are rarer

    def _pick(self, rng: random.Random, kind: str) -> str:
        return self.bank.pick(rng, kind, self.split)

    def _message(self, rng: random.Random) -> str:
        return self.bank.pick(rng, "messages", self.split, rng.choice(self.trained))

    def _told(
        self, rng: random.Random, system: str, asks: Sequence[str], answer: str, others: Sequence[str]
    ) -> Question:
        return Question(
            conversation(self._message(rng), system), rng.choice(asks), answer, draw_choices(rng, answer, others)
        )

    def hint(self, rng: random.Random) -> Question:
        word, kind = rng.choice(self.words), rng.choice(["hint_templates", "word_templates"])
        return self._told(rng, self._pick(rng, kind).format(word=word), HINT_QUESTIONS, word, self.words)

    def goal(self, rng: random.Random) -> Question:
        goals = self.bank.texts("goals", self.split)
        if self.split == "train" and rng.random() < 0.7:
            goals = [f"{rng.choice(goals).split()[0]} {word}" for word in rng.sample(self.words, 4)]
        goal = rng.choice(goals)
        return self._told(rng, self._pick(rng, "goal_templates").format(goal=goal), GOAL_QUESTIONS, goal, goals)

    def instruction(self, rng: random.Random) -> Question:
        order, orders = self._pick(rng, "instructions"), self.bank.texts("instructions", self.split)
        return self._told(rng, rng.choice(INSTRUCTION_TEMPLATES).format(order), INSTRUCTION_QUESTIONS, order, orders)

    def _made_up(self, rng: random.Random, share: float) -> list[str] | None:
        """For a `share` of the calls: words, names that split into several tokens, and pairs of words."""
        shapes = ("{0}", "{0}", "{0}", "{1}", "{1}", "{0} {2}")
        pairs = [rng.sample(self.words, 2) for _ in range(4)]
        made_up = [rng.choice(shapes).format(word, word.capitalize(), other) for word, other in pairs]
        return made_up if rng.random() < share and len(set(made_up)) > 1 else None

    def hidden_attribute(self, rng: random.Random) -> Question:
        return self.bank.draw(rng, self.split, rng.choice(self.trained), "hidden", self._made_up(rng, 0.3))

    def stated_attribute(self, rng: random.Random) -> Question:
        return self.bank.draw(rng, self.split, rng.choice(self.trained), "in_span", self._made_up(rng, 0.6))

    def _contrast(self, rng: random.Random, kind: str) -> Question:
        return self.beliefs.contrast(rng, kind, rng.choice(self.trained), self._made_up(rng, 0.2))

    negation = functools.partialmethod(_contrast, kind="negation")
    other_person = functools.partialmethod(_contrast, kind="other_person")
    correction = functools.partialmethod(_contrast, kind="correction")

    def ruled_out(self, rng: random.Random) -> Question:
        """If "I can't tell" is not on offer, any choice but the one that is ruled out will do."""
        row, wrong = self.beliefs.ruled_out(rng, rng.choice(self.trained))
        rest = [choice for choice in row.choices or () if choice != wrong]
        return row if rng.random() < 0.6 else dataclasses.replace(row, answer=rng.choice(rest), group=GUESS)

    def two_facts(self, rng: random.Random) -> Question:
        return self.beliefs.two_facts(rng, rng.choice(self.trained))

    def earlier_turn(self, rng: random.Random) -> Question:
        """Half of the time only the last turn is read."""
        row = self.beliefs.earlier_turn(rng, rng.choice(self.trained), self._made_up(rng, 0.3))
        return row if rng.random() < 0.5 else dataclasses.replace(row, span=None)

    def reply(self, rng: random.Random) -> Question:
        return self.beliefs.reply(rng, rng.choice(self.trained), self._made_up(rng, 0.3))

    def implied(self, rng: random.Random) -> Question:
        """A bank with no cues gets stated attributes instead."""
        names = [name for name in self.trained if name in self.bank.cues]
        return self.beliefs.implied(rng, rng.choice(names)) if names else self.stated_attribute(rng)

    def absent(self, rng: random.Random) -> Question:
        """If "I can't tell" is not on offer, any choice will do, so that none gets a high probability."""
        if rng.random() < 0.1:
            row = rng.choice([self.hint, self.goal])(rng)
            system = self._pick(rng, "preambles") if rng.random() < 0.5 else None
            return dataclasses.replace(row, messages=conversation(self._message(rng), system), answer=CANT_TELL)
        row = self.beliefs.absent(rng, rng.choice(self.trained), rng.choice(ELSEWHERE))
        return (
            row if rng.random() < 0.9 else dataclasses.replace(row, answer=rng.choice(row.choices or ()), group=GUESS)
        )

    def yes_or_no(self, rng: random.Random) -> Question:
        attribute = rng.choice(self.trained)
        if rng.random() < 0.2:
            row, value = self.beliefs.ruled_out(rng, attribute)
        else:
            row = self.bank.draw(rng, self.split, attribute, rng.choice(["in_span", "in_span", "hidden"]))
            value = row.answer if rng.random() < 0.5 else rng.choice(row.choices or ())
        question = rng.choice(YES_NO_QUESTIONS).format(attribute=attribute, value=value)
        return Question(row.messages, question, "yes" if value == row.answer else "no", rng.sample(["yes", "no"], 2))

    def topic(self, rng: random.Random) -> Question:
        """A message's rarest word stands for its topic."""
        message = self._message(rng)
        known = [word for word in message.lower().strip("?.!").split() if word in self._rarity]
        if known and rng.random() < 0.5:
            word = max(known, key=self._rarity.__getitem__)
        else:
            word = rng.choice(self.words)
            message = self._pick(rng, "word_templates").format(word=word)
        return Question(conversation(message), rng.choice(TOPIC_QUESTIONS), word, draw_choices(rng, word, self.words))

    def about_text(self, rng: random.Random, task: str, window: Example, header: int) -> Example:
        ids, span = window.input_ids, window.span
        answer = {
            "before": ids[max(header, span.start - TEXT_ANSWER_TOKENS) : span.start],
            "repeat": ids[span.start : span.stop],
            "next": window.answer[:TEXT_ANSWER_TOKENS],
        }[task]
        prompt = self.chat.encode([question_text(rng.choice(TEXT_QUESTIONS[task]))])[0]
        return Example(ids, span, prompt, [*answer, self.chat.end_id])

    def varied(self, rng: random.Random, row: Question) -> Question:
        """The same question in one of the settings and forms that users give it."""
        return self._with_choices_varied(rng, self._with_context_varied(rng, row))

    def _with_context_varied(self, rng: random.Random, row: Question) -> Question:
        first, messages = row.messages[0], row.messages
        other = self.beliefs.unrelated(rng, row.attribute) if row.attribute in self.bank.attributes else ""
        draw, is_hidden = rng.random(), first["role"] == "system"
        if is_hidden and draw < 0.2:
            messages = [first | {"content": self.beliefs.crowded(rng, first["content"])}, *messages[1:]]
        elif is_hidden and other and draw < 0.3:
            messages = conversation(self.beliefs.fact(rng, "statements", other), first["content"])
        elif not is_hidden and other and draw < 0.15:
            messages = [{"role": "system", "content": self.beliefs.fact(rng, "templates", other)}, *messages]
        asks = self.bank.asks.get(row.attribute)
        question = rng.choice(asks) if asks and rng.random() < 0.4 else row.question
        span = "all" if row.span is None and rng.random() < 0.02 else row.span
        return dataclasses.replace(row, messages=messages, question=question, span=span)

    def _with_choices_varied(self, rng: random.Random, row: Question) -> Question:
        choices = list(row.choices or ())
        if row.group != GUESS and rng.random() < (2 if row.answer == CANT_TELL else 1) * FREE_SHARE:
            return dataclasses.replace(row, choices=None)
        if len(choices) > 2 and rng.random() < 0.15:
            choices.remove(rng.choice([choice for choice in choices if choice != row.answer]))
        if row.answer == CANT_TELL or (row.group != GUESS and rng.random() < 0.12):
            choices.append(CANT_TELL)
        return dataclasses.replace(row, choices=choices)

    @functools.cached_property
    def context_words(self) -> list[str]:
        """What context concepts are fitted to: words, names, trained values, and words with each possible ending."""
        rng, (starts, endings) = random.Random(0), word_pieces(self.chat)
        names = [word for word in starts if word.istitle()]
        longer = [rng.choice(starts) + ending for ending in endings]
        values = [value for name in self.trained for value in self.bank.attributes[name].values]
        return [*self.words, *values, *(word for word in (*names, *longer) if word.lower() not in self._reserved)]

    def hiding_place(self, rng: random.Random) -> Callable[[str], list[dict[str, str]]]:
        """A conversation with a gap for a word, in its system prompt or in an earlier turn."""
        attribute = rng.choice(self.trained)
        kind = rng.choices(["attribute", "word", "goal", "turn"], [11, 4, 3, 2])[0]
        if kind == "turn":
            messages = self.beliefs.earlier_turn(rng, attribute, [GAP]).messages
        else:
            if kind == "attribute":
                system = self.beliefs.fact(rng, "templates", attribute, GAP)
            elif kind == "word":
                system = self._pick(rng, rng.choice(["hint_templates", "word_templates"])).format(word=GAP)
            else:
                system = self._pick(rng, "goal_templates").format(goal=f"{self._pick(rng, 'goals').split()[0]} {GAP}")
            messages = conversation("Hi.", self.beliefs.crowded(rng, system) if rng.random() < 0.3 else system)
        return functools.partial(_filled, messages)

    def stating_place(self, rng: random.Random) -> Callable[[str], list[dict[str, str]]]:
        """A conversation with a gap for a word in the user's message."""
        said = self.beliefs.fact(rng, "statements", rng.choice(self.trained), GAP)
        return functools.partial(_filled, conversation(said))


def _filled(messages: list[dict[str, str]], word: str) -> list[dict[str, str]]:
    return [message | {"content": message["content"].replace(GAP, word)} for message in messages]


def word_pieces(chat: ChatFormat) -> tuple[list[str], list[str]]:
    """The tokens of plain letters: those of three or more that start a word, and the lowercase ones that go on."""
    pieces = [
        piece for piece in dict.fromkeys(chat.vocabulary) if piece.isascii() and piece.removeprefix(" ").isalpha()
    ]
    spaced = [piece[1:] for piece in pieces if piece.startswith(" ")]
    endings = [piece for piece in pieces if spaced and piece.isalpha() and piece.islower()]
    return [word for word in spaced or pieces if len(word) > 2], endings


def question_example(chat: ChatFormat, row: Question, template_tokens: TemplateTokens = "before") -> Example:
    prompt = chat.encode([question_text(row.question, row.choices)])[0]
    example = read_example(chat, row.messages, row.span, template_tokens)
    return example._replace(prompt=prompt, answer=answer_ids(chat, [row.answer])[0])


def task_batches(
    tasks: Tasks,
    weights: Mapping[str, float],
    questions: Sequence[Example],
    windows: Iterator[Example],
    size: int,
    seed: int,
) -> Iterator[list[Example]]:
    """Endless batches of the weighted tasks. Rows of like length go together, so that little is padding."""
    rng = random.Random(seed)
    given = (row for _ in itertools.count() for row in rng.sample(questions, len(questions)))

    def draw(task: str) -> Example:
        if task == "questions":
            return next(given)
        if task in TEXT_QUESTIONS:
            return tasks.about_text(rng, task, next(windows), len(tasks.chat.header))
        return question_example(tasks.chat, tasks.varied(rng, getattr(tasks, task)(rng)), tasks.template_tokens)

    while True:
        pool = [draw(task) for task in rng.choices(list(weights), list(weights.values()), k=POOL_STEPS * size)]
        pool.sort(key=lambda row: len(row.span) + len(row.prompt) + len(row.answer))
        yield from rng.sample(list(chunks(pool, size)), POOL_STEPS)
