"""The memory that a stream holds: `python benchmarks/streaming.py [GIGABYTES]`.

It writes that much JSONL, compresses it, and has a process with pythia-14m read all of it as training would.
Ranks take turns with documents, so `--ranks 32` reads every row and tokenises one in 32, which is quicker.
"""

import argparse
import base64
import gzip
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def write(file: Path, size: float) -> None:
    """Most documents have a few thousand characters, and one in a thousand a million. `size` is compressed."""
    rng = random.Random(0)
    words = [base64.b32encode(rng.randbytes(5)).decode().lower()[: rng.randint(2, 8)] for _ in range(50_000)]
    text = " ".join(rng.choices(words, k=2_000_000))
    lengths = [10**6 if rng.random() < 0.001 else rng.randint(500, 8000) for _ in range(5003)]
    starts = [rng.randrange(len(text) - length) for length in lengths]
    rows = [json.dumps({"id": f"a{i}", "text": text[i : i + n]}) + "\n" for i, n in zip(starts, lengths, strict=True)]
    block = gzip.compress("".join(rows).encode(), 1)
    with file.open("wb") as packed:
        while packed.tell() < size:
            packed.write(block)


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def read(file: str, ranks: int) -> None:
    from unweave import PCDForConditionalExplanation
    from unweave.core.data.corpus import Corpus
    from unweave.core.reading.arguments import DataArguments

    model = PCDForConditionalExplanation.from_subject("EleutherAI/pythia-14m")
    corpus = Corpus(model, DataArguments(dataset=file, streaming=True), 512, model.header)
    loaded, start = peak(), time.process_time()
    tokens = sum(len(window) for window in corpus.epoch(0, 0, 0, ranks))
    figures = {"tokens": tokens, "cpu_seconds": round(time.process_time() - start)}
    print(json.dumps(figures | {"gb_with_model_loaded": round(loaded, 2), "gb_peak": round(peak(), 2)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", type=float, nargs="?", default=1.0, help="The compressed size. [1]")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--read", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read:
        read(args.read, args.ranks)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write(file := Path(folder, "corpus.jsonl.gz"), args.gigabytes * 1e9)
            subprocess.run([sys.executable, __file__, "--ranks", str(args.ranks), "--read", file], check=True)
