"""Having an LLM write labels and test them."""

import functools
import hashlib
import itertools
import json
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.unit import Unit
from unweave.core.data.windows import chunks
from unweave.core.journal import Journal
from unweave.core.llm import LLM
from unweave.interpret import scoring
from unweave.interpret.arguments import LabelArguments
from unweave.interpret.harvest import Harvest, spread

BATCH, INTRUDER_TRIALS = 16, 3
LABEL_TOKENS = 16
# Each score's questions become one figure for each unit.
SCORES = {
    "detection": scoring.detection_score,
    "detection_shuffled": scoring.detection_score,
    "intruder": scoring.intruder_score,
}


@torch.no_grad()
def add_labels(
    harvest: Harvest, units: dict[int, Unit], args: LabelArguments, llm: LLM, journal: Journal
) -> dict[str, Any]:
    chat, rng = harvest.model.chat, random.Random(args.seed)
    chosen = rng.sample(list(units), min(args.max_units or len(units), len(units)))
    prompts = [scoring.label_prompt(chat, harvest.examples(index)[0]) for index in chosen]
    replies = _ask(journal, llm, lambda batch: llm.generate(batch, LABEL_TOKENS), prompts, "Writing labels")
    for index, reply in zip(chosen, replies, strict=True):
        units[index].label = scoring.parse_label(reply)
    labels = {index: label for index in chosen if (label := units[index].label)}

    tests = _tests(harvest, labels, args, rng)
    requests = [question[:3] for questions in tests.values() for question in questions]
    answers = _ask(journal, llm, lambda batch: llm.score(*zip(*batch, strict=True)), requests, "Scoring labels")
    remaining = iter(answers)
    for (index, name), questions in tests.items():
        setattr(units[index], name, SCORES[name](questions, list(itertools.islice(remaining, len(questions)))))

    report = {"llm": public_name(llm.name), "labelled": len(labels), "replies": len(replies) + len(answers)}
    report["unparsed"] = len(replies) - len(labels) + answers.count(None)
    labelled, chances = [units[index] for index in labels], {"intruder": 1 / scoring.LINEUP}
    return report | {"scores": score_table(labelled, {name: chances.get(name, 0.5) for name in SCORES})}


def _tests(
    harvest: Harvest, labels: dict[int, str], args: LabelArguments, rng: random.Random
) -> dict[tuple[int, str], list[scoring.Question]]:
    """Questions on windows that the label was not written from. A unit with too few of them gets no score."""
    chat, order, tests = harvest.model.chat, list(labels.values()), {}
    for place, (index, label) in enumerate(labels.items()):
        firing, silent = harvest.examples(index)[1], harvest.silent(index)
        rng.shuffle(silent)
        if min(len(firing), len(silent)) >= args.detection_texts:
            texts = spread(firing, args.detection_texts), silent
            tests[index, "detection"] = scoring.detection_questions(chat, label, *texts)
            if len(order) > 1:  # the order is random
                tests[index, "detection_shuffled"] = scoring.detection_questions(chat, order[place - 1], *texts)
        if len(firing) >= scoring.LINEUP - 1:
            decoys = silent[:INTRUDER_TRIALS]
            tests[index, "intruder"] = [scoring.intruder_question(chat, firing, decoy, rng) for decoy in decoys]
    return tests


def score_table(units: Sequence[Unit], chances: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """The mean of each of these fields, over the units that have it."""
    table = {}
    for name, chance in chances.items():
        if scores := [score for unit in units if (score := getattr(unit, name)) is not None]:
            table[name] = {"units": len(scores), "mean": statistics.fmean(scores), "chance": chance}
            if len(scores) > 1:
                table[name]["standard_error"] = statistics.stdev(scores) / len(scores) ** 0.5
    return table


def _ask(
    journal: Journal, llm: LLM, call: Callable[[list[Any]], list[Any]], requests: Sequence[Any], title: str
) -> list[Any]:
    """A batch's replies are filed under its requests and the LLM's name, so a changed job can't get stale ones."""
    order = sorted(range(len(requests)), key=lambda i: len(json.dumps(requests[i])))  # for less padding
    replies: dict[int, Any] = {}
    for places in tqdm(list(chunks(order, BATCH)), title, unit="batch"):
        batch = [requests[i] for i in places]
        key = hashlib.sha256(json.dumps([llm.name, batch]).encode()).hexdigest()
        replies.update(zip(places, journal.once(key, functools.partial(call, batch)), strict=True))
    return [replies[i] for i in range(len(requests))]
