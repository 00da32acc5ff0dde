"""What users wait for outside the training step, on a small and a large input.

python benchmarks/latency.py [PCD_CHECKPOINT]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CACHE = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = CACHE.name  # or sampling would be read from an earlier run
CHECKPOINT = sys.argv[1] if sys.argv[1:] else str(Path(__file__).parents[1] / "hub_cards" / "pcd-smollm2-135m")
QUESTION, CHOICES = "What is the user's diet?", ["vegan", "keto", "paleo", "low-fat"]


def timed(name, function, *args, count=None, unit=None, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    seconds = time.perf_counter() - start
    print(f"{name:<52} {seconds:7.2f} s" + (f" {count / seconds:12,.0f} {unit}/s" if count else ""), flush=True)
    return result


def command(*words):
    subprocess.run(
        [sys.executable, "-c", "import _unweave_launcher as u; u.main()", *words], capture_output=True, check=True
    )


def drain(batches, count):
    for _ in itertools.islice(batches, count):
        pass


def main():
    timed("unweave --help", command, "--help")
    unweave = timed("import unweave", __import__, "unweave")
    timed("unweave pcd explain", command, "pcd", "explain", CHECKPOINT, "I am vegan.", "--choices", *CHOICES)

    import datasets
    import transformers

    from unweave.core.data.sampling import sample_corpus
    from unweave.pcd.questions.bank import load_bank

    transformers.logging.disable_progress_bar()
    pcd = timed("from_pretrained", unweave.PCDForConditionalExplanation.from_pretrained, CHECKPOINT)
    talks = [row.messages for row in load_bank().draw_split("test", 16)]
    pcd.explain(talks[0], QUESTION, CHOICES)
    timed("explain, four choices", pcd.explain, talks[1], QUESTION, CHOICES)
    timed("explain, four choices, 64 rows", pcd.explain, talks, QUESTION, CHOICES, count=64, unit="rows")
    timed("explain, four choices, 500 tokens read", pcd.explain, "I am vegan. " * 125, QUESTION, CHOICES)
    timed("explain, four choices, evidence=5", pcd.explain, talks[1], QUESTION, CHOICES, evidence=5)
    timed("explain, free text", pcd.explain, talks[1], QUESTION)
    timed("explain, free text, 64 rows", pcd.explain, talks, QUESTION, count=64, unit="rows")

    ids = timed("sampling a corpus", sample_corpus, pcd, "train", 128, 128, count=128 * 128, unit="tokens")
    paragraphs = [pcd.chat.decode(row) for row in ids]
    texts = [f"{i} " + " ".join(paragraphs[(i + j) % 128] for j in range(6)) for i in range(8000)]
    table, vpd = (
        datasets.Dataset.from_dict({"text": texts}),
        unweave.VPDDecomposition.from_subject("EleutherAI/pythia-14m"),
    )
    args = unweave.VPDTrainingArguments(CACHE.name, per_device_train_batch_size=64, sequence_length=128)
    for name, data in (("a stream", table.to_iterable_dataset()), ("a finite dataset", table)):
        batches = unweave.VPDTrainer(vpd, args, data).batches
        timed(
            f"VPD batches from {name}, tokenising too",
            lambda b=batches: drain(b(), 600),
            count=600 * 64 * 128,
            unit="tokens",
        )
    for stage in ("pretrain", "recall"):
        args = unweave.PCDTrainingArguments.for_stage(stage, output_dir=CACHE.name, per_device_train_batch_size=128)
        drain(batches := unweave.PCDTrainer(pcd, args, texts[:500]).batches(), 16)
        timed(f"PCD {stage} batches", drain, batches, 64, count=64 * 128, unit="rows")


if __name__ == "__main__":
    main()
