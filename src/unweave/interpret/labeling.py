"""Giving a model's units summaries, and labels with scores."""

import itertools
import random
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.units import Unit, Units
from unweave.core.data.corpus import Corpus
from unweave.core.data.windows import chunks
from unweave.core.journal import Journal
from unweave.core.llm import LLM
from unweave.core.reading.arguments import DataArguments
from unweave.core.settings import check_settings, setting
from unweave.interpret import scoring
from unweave.interpret.contexts import ReadsContexts, context_units
from unweave.interpret.harvest import LENGTH, Harvest, spread

LABEL_TOKENS = 16
# Each score's questions become one figure for each unit.
SCORES = {
    "detection": scoring.detection_score,
    "detection_shuffled": scoring.detection_score,
    "intruder": scoring.intruder_score,
}


@dataclass
class LabelArguments(DataArguments):
    tokens: int = setting(100_000, "The most tokens to read. No text is read twice.", at_least=LENGTH)
    context_words: int = setting(40_000, "The most words to try as the context of a PCD.", at_least=0)
    batch_size: int = setting(32, "Windows in a batch.", at_least=1)
    max_units: int | None = setting(None, "Have the LLM label only so many live units, drawn at random.", at_least=1)
    detection_texts: int = setting(6, "Firing texts to test a label on, and as many silent ones.", at_least=1)
    intruder_trials: int = setting(3, "Line-ups for each unit.", at_least=0)
    seed: int = setting(0, "Decides the samples.", at_least=0)

    def __post_init__(self) -> None:
        check_settings(self)


def label_units(
    model: UnweaveModel,
    args: LabelArguments | None = None,
    dataset: Any = None,
    llm: LLM | None = None,
    journal: str | Path | None = None,
) -> Units:
    """Set `model.units`: a summary for every live unit and, with `llm`, labels and their scores.

    `dataset` is anything that a trainer takes. The file `journal` keeps the LLM's replies, for a second attempt.
    """
    args = args or LabelArguments()
    corpus = Corpus(model, args, LENGTH, model.header, dataset)
    corpus.windows_wanted = count = args.tokens // LENGTH
    harvest = Harvest(model, seed=args.seed)
    windows = tqdm(itertools.islice(corpus.once(args.seed), count), "Reading", count, unit="window")
    harvest.read(map(corpus.stack, chunks(windows, args.batch_size)))
    firings = model.context_firings(args.context_words, args.seed) if isinstance(model, ReadsContexts) else ()
    of_context, contexts = context_units(tqdm(firings, "Trying contexts", unit="word", leave=False))
    named = {(unit.site, unit.id) for unit in of_context}
    units = {index: unit for index, unit in harvest.units() if (unit.site, unit.id) not in named}

    report: dict[str, Any] = {"units": len(harvest.names), "alive": len(units) + len(of_context)}
    report |= {"tokens": harvest.tokens} | ({"contexts": contexts} if contexts else {})
    report["text"] = public_name(corpus.name)
    if llm is not None:
        report |= _label(harvest, units, args, llm, Journal(llm.name, Path(journal) if journal else None))
    model.units = Units([*units.values(), *of_context], model.digest(), report)
    return model.units


@torch.no_grad()
def _label(
    harvest: Harvest, units: dict[int, Unit], args: LabelArguments, llm: LLM, journal: Journal
) -> dict[str, Any]:
    chat, rng = harvest.model.chat, random.Random(args.seed)
    chosen = rng.sample(list(units), min(args.max_units or len(units), len(units)))
    prompts = [scoring.label_prompt(chat, harvest.examples(index)[0]) for index in chosen]
    replies = journal.ask(lambda batch: llm.generate(batch, LABEL_TOKENS), prompts, "Writing labels")
    for index, reply in zip(chosen, replies, strict=True):
        units[index].label = scoring.parse_label(reply)
    labels = {index: label for index in chosen if (label := units[index].label)}

    tests = _tests(harvest, labels, args, rng)
    requests = [question[:3] for questions in tests.values() for question in questions]
    answers = journal.ask(lambda batch: llm.score(*zip(*batch, strict=True)), requests, "Scoring labels")
    remaining = iter(answers)
    for (index, name), questions in tests.items():
        setattr(units[index], name, SCORES[name](questions, list(itertools.islice(remaining, len(questions)))))

    report = {"llm": public_name(llm.name), "labelled": len(labels), "replies": len(replies) + len(answers)}
    report["unparsed"] = len(replies) - len(labels) + answers.count(None)
    table = {}
    for name in SCORES:
        if scores := [score for index in labels if (score := getattr(units[index], name)) is not None]:
            chance = 1 / scoring.LINEUP if name == "intruder" else 0.5
            table[name] = {"units": len(scores), "mean": statistics.mean(scores), "chance": chance}
            if len(scores) > 1:
                table[name]["standard_error"] = statistics.stdev(scores) / len(scores) ** 0.5
    return report | {"scores": table}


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
            decoys = silent[: args.intruder_trials]
            tests[index, "intruder"] = [scoring.intruder_question(chat, firing, decoy, rng) for decoy in decoys]
    return tests
