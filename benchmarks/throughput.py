"""Training throughput through `Trainer.train()`, beside the literal implementation in tests/literal.py.

    python benchmarks/throughput.py [--json] [--rows NAME ...] [--set FIELD=VALUE ...]

Each side of each row runs in its own process, on random token ids. The trainer is set up for a run of 10,000
steps with default settings, less the one-off warm-ups, and stopped early.
Rows for a GPU are skipped without one.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
import transformers as tf
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import unweave
from unweave.cli.options import pick, read_recipe
from unweave.cli.report import Report
from unweave.core.fast.precision import has_fast_bf16
from unweave.core.fast.products import HAS_ONEDNN

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from literal import LiteralPCD, LiteralVPD  # noqa: E402

WARMUP_STEPS, LEAST_STEPS, LEAST_SECONDS = 5, 3, 10


class Row(NamedTuple):
    device: str
    subject: str | tf.PreTrainedConfig  # a config stands for random weights of that shape
    recipe: str | None  # None for a PCD
    settings: dict
    extra: bool = False  # timed only when named


def llama(width, mlp, layers, heads, groups, vocab, config=tf.LlamaConfig, **more):
    shape = {"hidden_size": width, "intermediate_size": mlp, "num_hidden_layers": layers, "vocab_size": vocab}
    return config(
        **shape, num_attention_heads=heads, num_key_value_heads=groups, bos_token_id=0, eos_token_id=0, **more
    )


def batch(rows, length=128):
    return {"per_device_train_batch_size": rows, "sequence_length": length}


PYTHIA, SMOL = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
# Arcee is a Llama with an ungated MLP, like the VPD paper's subject.
PAPER = llama(768, 3072, 4, 6, 6, 50277, tf.ArceeConfig, hidden_act="gelu_new", tie_word_embeddings=True)
PAPER_SIZES = {"q_proj": 512, "k_proj": 512, "v_proj": 1024, "o_proj": 1024, "up_proj": 3072, "down_proj": 3584}
PAPER_GATE = {"gate_width": 2048, "gate_layers": 8, "gate_heads": 16}
SMALL_SIZES = {"query_key_value": 384, "attention.dense": 128, "dense_h_to_4h": 320, "dense_4h_to_h": 320}
NEOX = tf.GPTNeoXConfig(
    hidden_size=128, intermediate_size=512, num_hidden_layers=6, num_attention_heads=4, vocab_size=50304
)
TINY = llama(32, 48, 1, 4, 2, 420)
QWEN = llama(1536, 8960, 28, 12, 2, 151936, tf.Qwen2Config, tie_word_embeddings=True)
LLAMA = llama(4096, 14336, 32, 32, 8, 128256)
PCD = {"per_device_train_batch_size": 128, "lora_dropout": 0.05}
SMALL_CARD = {"per_device_train_batch_size": 16, "gradient_checkpointing": True}
TINY_VPD = batch(2, 8) | {"matrices": ["up_proj"], "gate_width": 8, "gate_layers": 0, "adversary_steps": 0}
ROWS = {
    "vpd-4-layer": Row("cuda", PAPER, "vpd-paper", batch(8, 512) | PAPER_GATE | {"num_subcomponents": PAPER_SIZES}),
    "vpd-pythia-14m": Row("cuda", NEOX, "vpd-paper", batch(64) | {"num_subcomponents": SMALL_SIZES}),
    "vpd-pythia-14m-cpu": Row("cpu", PYTHIA, "vpd-paper", batch(4) | {"gate_width": 128, "gate_layers": 2}),
    "pcd-qwen2.5-1.5b": Row("cuda", QWEN, None, PCD),
    "pcd-llama-3.1-8b": Row("cuda", LLAMA, None, PCD | {"read_layer": 15}),
    "pcd-llama-3.1-8b-small-card": Row("cuda", LLAMA, None, PCD | SMALL_CARD | {"read_layer": 15}, extra=True),
    "pcd-smollm2-135m-cpu": Row("cpu", SMOL, None, {"read_layer": 24}),
    "spd-pythia-14m-cpu": Row("cpu", PYTHIA, "spd", batch(4), extra=True),
    "vpd-pgd-pythia-14m-cpu": Row("cpu", PYTHIA, "vpd-pgd", batch(4), extra=True),
    "vpd-default-pythia-14m-cpu": Row(
        "cpu", PYTHIA, "vpd-default", batch(8, 64) | {"kl_budget": None, "fit_tokens": 512}, extra=True
    ),
    "tiny-vpd": Row("cpu", TINY, "vpd-paper", TINY_VPD, extra=True),
    "tiny-pcd": Row("cpu", TINY, None, {"lora_modules": ["up_proj"], "per_device_train_batch_size": 2}, extra=True),
}


class Clock(tf.TrainerCallback):
    def __init__(self, device, seconds=LEAST_SECONDS):
        self.device, self.seconds, self.times = device, seconds, [time.perf_counter()]

    def tick(self):
        """Note the end of a step, and say whether enough have been timed."""
        getattr(torch, self.device).synchronize()
        self.times.append(time.perf_counter())
        timed = self.times[WARMUP_STEPS:]
        return len(timed) > LEAST_STEPS and timed[-1] - timed[0] > self.seconds

    def on_step_end(self, args, state, control, **kwargs):
        control.should_training_stop = self.tick()


class Counter(tf.TrainerCallback):
    """Counts the operations in a step's matrix products."""

    @staticmethod
    def linear(input_shape, weight_shape, *args, **kwargs):
        return 2 * math.prod(input_shape) * weight_shape[0]

    def on_step_begin(self, *args, **kwargs):
        onednn = {torch.ops.mkldnn._linear_pointwise: self.linear} if HAS_ONEDNN else {}
        self.mode = FlopCounterMode(display=False, custom_mapping=onednn).__enter__()

    def on_step_end(self, *args, **kwargs):
        self.mode.__exit__(None, None, None)


def measure(name, literal, overrides, least_seconds=LEAST_SECONDS):
    row = ROWS[name]
    tf.logging.disable_progress_bar()
    sys.stdout = sys.stderr
    torch.manual_seed(0)
    if row.recipe:
        model_class, trainer_class, literal_class = unweave.VPDDecomposition, unweave.VPDTrainer, LiteralVPD
        settings = read_recipe(ROOT / "examples" / f"{row.recipe}.yaml") | {"delta_warmup_steps": 0}
    else:
        model_class, trainer_class, literal_class = (
            unweave.PCDForConditionalExplanation,
            unweave.PCDTrainer,
            LiteralPCD,
        )
        settings = {"encoder_warmup_tokens": 0}
    settings |= row.settings | overrides | {"max_steps": 10_000, "use_cpu": row.device == "cpu"}
    bf16 = has_fast_bf16(torch.device(row.device))
    # A large PCD subject is held in bfloat16. The baseline holds every PCD subject so, as its peer does.
    half = bf16 and not row.recipe and (literal or not isinstance(row.subject, str))
    dtype = torch.bfloat16 if half else torch.float32
    if isinstance(row.subject, str):
        subject = tf.AutoModelForCausalLM.from_pretrained(row.subject, dtype=dtype, use_kernels=False).to(row.device)
    else:
        with torch.device(row.device):
            subject = tf.AutoModelForCausalLM.from_config(row.subject, dtype=dtype)
    model = model_class.from_subject(subject, **pick(settings, model_class.config_class))

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"output_dir": folder, "save_strategy": "no", "disable_tqdm": True}
        args = trainer_class.args_class(**pick(settings, trainer_class.args_class), **quiet)
        data = torch.randint(100, min(40_000, subject.config.vocab_size), (1024, 1024))
        trainer = trainer_class(model, args, data)
        clock = Clock(row.device, least_seconds)
        if literal:
            batches = trainer.corpus.batches(args.per_device_train_batch_size, seed=0)
            train_literal(literal_class(subject, model), batches, args, clock, bf16)
        else:
            trainer.add_callback(clock)
            trainer.train()

        steps = len(clock.times) - 1 - WARMUP_STEPS
        seconds = (clock.times[-1] - clock.times[WARMUP_STEPS]) / steps
        tokens = args.per_device_train_batch_size * (args.sequence_length if row.recipe else args.middle_length)
        cpu_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        figures = {
            "tokens_per_s": tokens / seconds,
            "peak_memory_gb": (torch.cuda.max_memory_allocated() if row.device == "cuda" else cpu_peak) / 1e9,
        }
        if literal:
            return {f"baseline_{key}": value for key, value in figures.items()}

        args.max_steps, args.torch_compile, args.static_step, counter = 1, False, False, Counter()
        with sdpa_kernel(SDPBackend.MATH):  # older counters refuse grouped keys in the fused kernels
            trainer_class(model, args, data, callbacks=[counter]).train()
    return figures | {
        "startup_s": clock.times[WARMUP_STEPS] - clock.times[0] - WARMUP_STEPS * seconds,
        "hardware_share": counter.mode.get_total_flops()
        / seconds
        / peak_flops(row.device, bf16, small=row.subject is TINY),
    }


def peak_flops(device, bf16, small):
    """The best rate of one large matrix product."""
    size = 8192 if device == "cuda" else 64 if small else 2048
    a, clock = torch.randn(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32), Clock(device)
    for _ in range(30):
        a @ a
        clock.tick()
    return 2 * size**3 / min(later - earlier for earlier, later in itertools.pairwise(clock.times))


def train_literal(literal, batches, args, clock, bf16):
    weights = list(literal.weights.values())
    optimizer = torch.optim.AdamW(weights, args.learning_rate, weight_decay=args.weight_decay)
    for ids in batches:
        literal.backward(ids.to(clock.device), args, autocast=bf16)
        if args.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(weights, args.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        if clock.tick():
            return


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[name for name in ROWS if not ROWS[name].extra])
    parser.add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE", help="such as torch_compile=false")
    options = parser.parse_args()
    overrides = {field: yaml.safe_load(value) for field, value in (item.split("=") for item in options.set)}

    rows = []
    for name in options.rows:
        if (device := ROWS[name].device) == "cuda" and not torch.cuda.is_available():
            continue
        try:
            figures = in_new_process(name, False, overrides) | in_new_process(name, True, overrides)
        except torch.OutOfMemoryError:
            print(f"{name} does not fit this device.", file=sys.stderr)
            continue
        figures["ratio"] = figures["tokens_per_s"] / figures["baseline_tokens_per_s"]
        rows.append({"name": name, "device": device} | {key: round(value, 2) for key, value in figures.items()})
    print(
        json.dumps({"rows": rows}) if options.json else Report.table({"name": {row.pop("name"): row for row in rows}})
    )


if __name__ == "__main__":
    main()
