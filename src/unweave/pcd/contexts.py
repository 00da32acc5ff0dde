"""Showing a PCD one word after another as its context, to learn what its context concepts stand for."""

import random
from collections.abc import Iterator

import torch

from unweave.core.checkpoint.unit import ContextFiring
from unweave.core.data.windows import chunks
from unweave.core.fast.products import FastProducts
from unweave.pcd.asking.decoding import read_activations
from unweave.pcd.data import opening_example
from unweave.pcd.network import SITE, PCDNetwork
from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.rows import conversation
from unweave.pcd.questions.tasks import word_pieces

# Short system prompts that say little themselves. Several, so that no concept is credited for one of them.
OPENINGS = ("The user is", "Remember:", "The word is", "They like", "Note:", "It is")


@torch.no_grad()
def context_firings(model: PCDNetwork, most: int, seed: int = 0) -> Iterator[ContextFiring]:
    """The context concepts that each of up to `most` words fires: the bank's values, then the vocabulary."""
    is_context = model.encoder.is_context()
    if not is_context.any():
        return
    rng = random.Random(seed)
    values = [value for attribute in load_bank().attributes.values() for value in attribute.values]
    for words in chunks(list(dict.fromkeys([*values, *word_pieces(model.chat)[0]]))[:most], 64):
        openings = rng.choices(OPENINGS, k=len(words))
        talks = [conversation("Hi.", f"{opening} {word}.") for opening, word in zip(openings, words, strict=True)]
        examples = [opening_example(model.chat, talk) for talk in talks]
        with FastProducts():
            top = model.encoder(model.encoder.normalize(read_activations(model, examples)))
        strengths = (top.values * is_context[top.indices]).flatten(1).tolist()
        for opening, word, ids, row in zip(openings, words, top.indices.flatten(1).tolist(), strengths, strict=True):
            fired = {(SITE, id): strength for id, strength in zip(ids, row, strict=True) if strength > 0}
            yield ContextFiring(opening, word, fired)
