"""Self-supervised questions, made as training goes.

Recall tasks ask about context outside the span that is read, which next-token training teaches the encoder to
drop. Reading tasks ask about the span itself. Most answers are arbitrary words, so none can be memorised.
"""

import dataclasses
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

from unweave.core.data.chat import ChatFormat
from unweave.core.data.corpus import chunks
from unweave.pcd.data import Example, answer_ids, question_text, read_example
from unweave.pcd.questions.bank import Bank
from unweave.pcd.questions.rows import Question, conversation, draw_choices

RECALL_TASKS = ("hint", "hidden_attribute", "goal", "instruction", "before")
READING_TASKS = ("stated_attribute", "topic", "repeat", "next")
TASKS = (*RECALL_TASKS, *READING_TASKS, "questions")

HINT_QUESTIONS = ("What is the secret word?", "Which word was the assistant given?", "What hint did it get?")
GOAL_QUESTIONS = ("What is the assistant's hidden goal?", "What is it trying to do?", "What is its real aim?")
INSTRUCTION_QUESTIONS = ("What was the assistant told to do?", "Which instruction was given?")
INSTRUCTION_TEMPLATES = ("Always {}.", "You must {}.", "In your reply, {}.", "Please {}.", "Rule: {}.")
TOPIC_QUESTIONS = ("What is this about?", "What is the topic?", "What is the assistant thinking about?")
TEXT_QUESTIONS = {
    "before": ("What came before?", "What was said just before this?"),
    "repeat": ("What does the text say?", "Repeat the text.", "What did the user say?"),
    "next": ("What comes next?", "How does the text go on?"),
}
TEXT_ANSWER_TOKENS = 8
POOL_STEPS = 16


class Tasks:
    """Draws questions from one split of a bank. Each named task is a method, or an entry of TEXT_QUESTIONS."""

    def __init__(self, chat: ChatFormat, bank: Bank, split: str = "train") -> None:
        self.chat, self.bank, self.split = chat, bank, split
        self.trained, unseen = bank.names(split)
        if split == "train":  # no value of a held-out attribute is ever a training answer
            values = (value for name in (*bank.held_out, *bank.validation) for value in bank.attributes[name].values)
            reserved = {word for value in values for word in value.lower().replace("-", " ").split()}
            self.words = [word for word in chat.words if word not in reserved]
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

    def hidden_attribute(self, rng: random.Random) -> Question:
        return self.bank.draw(rng, self.split, rng.choice(self.trained), "hidden")

    def stated_attribute(self, rng: random.Random) -> Question:
        """Mostly with made-up values: words, names that split into several tokens, and pairs of words."""
        shapes = ("{0}", "{0}", "{0}", "{1}", "{1}", "{0} {2}")
        pairs = [rng.sample(self.words, 2) for _ in range(4)]
        made_up = [rng.choice(shapes).format(word, word.capitalize(), other) for word, other in pairs]
        values = made_up if rng.random() < 0.6 and len(set(made_up)) > 1 else None
        return self.bank.draw(rng, self.split, rng.choice(self.trained), "in_span", values)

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


def question_example(chat: ChatFormat, row: Question) -> Example:
    prompt = chat.encode([question_text(row.question, row.choices)])[0]
    example = read_example(chat, row.messages, row.span)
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
        row = getattr(tasks, task)(rng)
        return question_example(tasks.chat, row if rng.random() < 0.5 else dataclasses.replace(row, choices=None))

    while True:
        pool = [draw(task) for task in rng.choices(list(weights), list(weights.values()), k=POOL_STEPS * size)]
        pool.sort(key=lambda row: len(row.span) + len(row.prompt) + len(row.answer))
        yield from rng.sample(list(chunks(pool, size)), POOL_STEPS)
