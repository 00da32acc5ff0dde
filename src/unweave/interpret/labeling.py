"""Giving a model's units summaries, and labels with scores."""

import functools
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from tqdm.auto import tqdm

from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.unit import Unit
from unweave.core.checkpoint.units import Units
from unweave.core.data.corpus import Corpus
from unweave.core.data.meanings import Meanings
from unweave.core.data.windows import chunks
from unweave.core.journal import Journal
from unweave.core.llm import LLM
from unweave.interpret.arguments import LabelArguments
from unweave.interpret.contexts import ReadsContexts, context_units
from unweave.interpret.descriptions import Description, TokenCounts, score_descriptions
from unweave.interpret.firings import LENGTH, Firings
from unweave.interpret.harvest import Harvest
from unweave.interpret.llm_labels import add_labels, score_table
from unweave.interpret.summaries import add_effects, described_unit, readable_tokens

DIRECTION_TOKENS = 16_384  # from which what units promote is measured


def label_units(
    model: UnweaveModel,
    args: LabelArguments | None = None,
    dataset: Any = None,
    llm: LLM | None = None,
    journal: str | Path | None = None,
) -> Units:
    """Set `model.units`: a scored description for every live unit and, with `llm`, labels and their scores.

    `dataset` is anything that a trainer takes. The folder `journal` keeps the LLM's replies, for a second attempt.
    """
    args = args or LabelArguments()
    corpus = Corpus(model, args, LENGTH, model.header, dataset, most_windows=args.tokens // LENGTH)
    print(corpus.describe_source(), file=sys.stderr)
    harvest, counts, sample = _read(model, corpus, args)
    meanings, text = Meanings(model.subject, model.chat), functools.cache(model.chat.token_text)
    contexts = model.context_firings(args.context_words, args.seed) if isinstance(model, ReadsContexts) else ()
    tried = list(tqdm(contexts, "Trying contexts", unit="word", leave=False))
    of_context = {(unit.site, unit.id): unit for unit in context_units(tried, meanings, args.seed)}

    readable = readable_tokens(model.chat, model.subject.vocab_size)
    units, descriptions = {}, {}
    for index in tqdm(harvest.live(), "Describing", unit="unit", leave=False):
        if harvest.names[index] not in of_context:
            base_rate, descriptions[index] = counts.describe(index, readable)
            units[index] = described_unit(harvest, index, base_rate, descriptions[index], text)
    tested = _score(model, corpus, args, units, descriptions, meanings)
    if units:  # rare tokens have odd embeddings, so only those that the text holds can be promoted
        seen = np.flatnonzero(readable & (counts.totals[0] > 0))
        add_effects(model.subject.head, list(units.values()), model.unit_directions(sample)[list(units)], seen, text)

    live = [*units.values(), *of_context.values()]
    report: dict[str, Any] = {"units": len(harvest.names), "alive": len(live), "text": public_name(corpus.name)}
    report |= {"tokens": harvest.tokens, "tested_tokens": tested} | ({"contexts": len(tried)} if tried else {})
    scores = score_table(live, {"description_score": 0.5, "description_shuffled": 0.5})
    if llm is not None:
        report |= add_labels(harvest, units, args, llm, Journal(journal))
    model.units = Units(live, model.digest(), report | {"scores": scores | report.get("scores", {})})
    return model.units


def _read(model: UnweaveModel, corpus: Corpus, args: LabelArguments) -> tuple[Harvest, TokenCounts, list[Tensor]]:
    """One pass over the text. Its first batches come back too."""
    harvest, count = Harvest(model, seed=args.seed), args.tokens // LENGTH
    counts, sample = TokenCounts(len(harvest.names), model.subject.vocab_size), list[Tensor]()
    windows = tqdm(itertools.islice(corpus.once(args.seed), count), "Reading", count, unit="window")
    for batch in map(corpus.stack, chunks(windows, args.batch_size)):
        firings = Firings.of(model, batch)
        harvest.add(firings)
        counts.add(*firings.table(len(harvest.names)))
        sample += [batch] if len(sample) * args.batch_size * LENGTH < DIRECTION_TOKENS else []
    return harvest, counts, sample


def _score(
    model: UnweaveModel,
    corpus: Corpus,
    args: LabelArguments,
    units: Mapping[int, Unit],
    descriptions: Mapping[int, Description],
    meanings: Meanings,
) -> int:
    """Test the descriptions on a quarter as much other text, and return the number of its tokens."""
    windows = corpus.once(args.seed, test_windows=max(1, args.tokens // LENGTH // 4))
    batches = map(corpus.stack, chunks(windows, args.batch_size))
    tables = [Firings.of(model, batch).table(sum(model.sizes.values())) for batch in batches]
    if not tables:
        return 0
    fires, tokens = sparse.hstack([fires for fires, _ in tables]).tocsr(), torch.cat([tokens for _, tokens in tables])
    for index, own, control in score_descriptions(descriptions, fires, tokens, meanings.of_ids, args.seed):
        units[index].description_score, units[index].description_shuffled = own, control
    return len(tokens)
