"""A corpus written by the subject itself."""

import itertools
import math
import os
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Int
from safetensors.numpy import load_file, save_file
from tqdm.auto import tqdm

from unweave.core.data.chat import ChatFormat
from unweave.core.data.text_model import TextModel
from unweave.core.data.windows import chunks
from unweave.core.subject.generation import Prefill
from unweave.core.subject.language_model import Subject
from unweave.core.subject.loading import cache_folder, tokenizer_digest

SAMPLED = "sampled by the subject"
BATCH = 128
MOST_BATCHES, MEMORY_SHARE = 32, 0.2  # of a pass on a GPU
CHAT_TOP_K = 64  # a base model draws from all tokens: a small one would soon repeat itself


def sample_corpus(model: TextModel, split: str, count: int, length: int) -> Iterator[np.ndarray]:
    """`count` documents of `length` token ids.

    Each batch has its own seed and cache file, so a larger corpus extends a smaller one, an interrupted
    one goes on where it stopped, and the "train" and "eval" splits never meet.
    """
    top_k = CHAT_TOP_K if model.tokenizer and model.chat.is_chat else None
    tokenizer = {tokenizer_digest(model.tokenizer)} - {model.stock_tokenizer}  # only if it is not the subject's own
    folder = cache_folder("corpora", model.config.subject_fingerprint, length, top_k, *tokenizer)
    files = [folder / f"{split}-{index}.safetensors" for index in range(math.ceil(count / BATCH))]
    missing = [(index, file) for index, file in enumerate(files) if not file.exists()]
    subject = model.subject.for_generation() if missing else model.subject
    chat = model.chat if model.tokenizer else None
    passes = list(chunks(missing, _batches_in_a_pass(subject, length)))
    for batches in tqdm(passes, f"Sampling {split} text", unit="pass") if passes else ():
        seeds = [2 * index + (split == "eval") for index, _ in batches]
        for (_, file), ids in zip(batches, _sample(subject, chat, seeds, length, top_k), strict=True):
            draft = file.with_suffix(f".{os.getpid()}")
            save_file({"ids": ids}, draft)
            draft.replace(file)
    return itertools.islice((row for file in files for row in load_file(file)["ids"]), count)


def _batches_in_a_pass(subject: Subject, length: int) -> int:
    """One batch leaves a GPU waiting for Python, so it takes as many as a share of its memory holds."""
    if subject.device.type != "cuda":
        return 1
    keys_and_values = 8 * length * subject.num_layers * subject.width
    logits = 16 * subject.vocab_size
    room = MEMORY_SHARE * torch.cuda.get_device_properties(subject.device).total_memory
    return max(1, min(MOST_BATCHES, int(room / (BATCH * (keys_and_values + logits)))))


@torch.no_grad()
def _sample(
    subject: Subject, chat: ChatFormat | None, seeds: list[int], length: int, top_k: int | None
) -> Int[np.ndarray, "seeds batch seq"]:
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    starts = [start for generator in generators for start in _first_tokens(subject, chat, generator)]
    header = chat.header if chat else []
    unused = range(len(chat.tokenizer), subject.head.layer.out_features) if chat else ()
    banned = [*chat.special_ids, *unused] if chat else []
    steps = Prefill(subject, [header + start for start in starts]).steps(length - 1, generators, banned, top_k)
    documents = torch.column_stack([torch.tensor(starts), *(tokens.cpu() for tokens in steps)])
    return documents.int().view(len(seeds), BATCH, length).numpy()


def _first_tokens(subject: Subject, chat: ChatFormat | None, generator: torch.Generator) -> list[list[int]]:
    """Each document starts from a random word. Without that, a chat model writes on a handful of topics."""
    if not (chat and chat.words):
        return torch.randint(subject.vocab_size, (BATCH, 1), generator=generator).tolist()
    picks = torch.randint(len(chat.words), (BATCH,), generator=generator).tolist()
    words = [chat.words[pick].capitalize() if chat.is_chat else f" {chat.words[pick]}" for pick in picks]
    return [ids[:1] for ids in chat.encode(words)]
