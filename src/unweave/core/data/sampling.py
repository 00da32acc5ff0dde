"""A corpus written by the subject itself."""

import itertools
import math
import os
from collections.abc import Iterator

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from tqdm.auto import tqdm

from unweave.core.data.chat import ChatFormat
from unweave.core.data.text_model import TextModel
from unweave.core.subject.generation import Prefill
from unweave.core.subject.language_model import Subject
from unweave.core.subject.loading import cache_folder, tokenizer_digest

SAMPLED = "sampled by the subject"
BATCH = 128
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
    for index, file in tqdm(missing, f"Sampling {split} text", unit="batch") if missing else ():
        draft = file.with_suffix(f".{os.getpid()}")
        seed, chat = 2 * index + (split == "eval"), model.chat if model.tokenizer else None
        save_file({"ids": _sample(subject, chat, seed, length, top_k)}, draft)
        draft.replace(file)
    return itertools.islice((row for file in files for row in load_file(file)["ids"]), count)


@torch.no_grad()
def _sample(subject: Subject, chat: ChatFormat | None, seed: int, length: int, top_k: int | None) -> np.ndarray:
    """Each document starts from a random word. Without that, a chat model writes on a handful of topics."""
    generator = torch.Generator().manual_seed(seed)
    if chat and chat.words:
        picks = torch.randint(len(chat.words), (BATCH,), generator=generator).tolist()
        words = [chat.words[pick].capitalize() if chat.is_chat else f" {chat.words[pick]}" for pick in picks]
        starts = [ids[:1] for ids in chat.encode(words)]
    else:
        starts = torch.randint(subject.vocab_size, (BATCH, 1), generator=generator).tolist()
    header = chat.header if chat else []
    unused = range(len(chat.tokenizer), subject.head.layer.out_features) if chat else ()
    banned = [*chat.special_ids, *unused] if chat else []
    steps = Prefill(subject, [header + start for start in starts]).steps(length - 1, generator, banned, top_k)
    return torch.column_stack([torch.tensor(starts), *(tokens.cpu() for tokens in steps)]).int().numpy()
