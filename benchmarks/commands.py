"""Seconds and peak memory of the commands that take a decomposition, on an input and on ten times that.

    python benchmarks/commands.py [WORD ...]

Words choose the commands that hold them. Each runs in a new process. The time leaves out the imports. Run it twice:
the first run also samples text.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "hub_cards"
RUN = """
import contextlib, io, resource, sys, time, _unweave_launcher, unweave
start = time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    _unweave_launcher.main(sys.argv[1:])
print(f"{time.perf_counter() - start:6.1f} s {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:5.2f} GB")
"""
SENTENCE, PROMPTS = "He moved to the United ", [f"'On day {day} the queen lost'" for day in range(80)]
COMMANDS = {
    "label {vpd} --output_dir {out} --tokens {size}": (4_000, 40_000),
    "search {vpd} medicine --limit {size}": (20, 200),
    "evaluate {vpd} --eval_windows {size}": (2, 20),
    "vpd cluster {vpd} --tokens {size}": (4_000, 40_000),
    "vpd edit {vpd} --remove layers.5.mlp.dense_4h_to_h:0 --output_dir {out} --tokens {size}": (1_600, 16_000),
    "vpd graph {vpd} '{size}'": (SENTENCE.strip(), (10 * SENTENCE).strip()),
    "vpd attention {vpd} --layer 2 --output_dir {out} --tokens {size}": (512, 5_120),
    "vpd behaviour {vpd} {size} --token ' her' --against ' his'": (" ".join(PROMPTS[:8]), " ".join(PROMPTS)),
    "trace {pcd} {fit} '{size}' --question Where? --choices home abroad --count 3 --tokens 128": (
        SENTENCE,
        10 * SENTENCE,
    ),
}
# A trace needs a decomposition of the PCD's subject.
FIT = """vpd fit --subject HuggingFaceTB/SmolLM2-135M-Instruct --matrices layers.2.self_attn.v_proj --output_dir {fit}
    --fit_tokens 512 --kl_budget null --sequence_length 32 --eval_windows 1"""


def run(command, **values):
    with tempfile.TemporaryDirectory() as out:
        paths = {"vpd": SHIPPED / "vpd-pythia-14m", "pcd": SHIPPED / "pcd-smollm2-135m", "out": out}
        words = shlex.split(command.format(**{name: shlex.quote(str(path)) for name, path in paths.items()}, **values))
        done = subprocess.run([sys.executable, "-c", RUN, *words], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.strip()


for command, sizes in COMMANDS.items():
    name = command.partition(" {")[0]
    if sys.argv[1:] and not set(sys.argv[1:]) & set(name.split()):
        continue
    with tempfile.TemporaryDirectory() as fit:
        if "{fit}" in command:
            run(FIT, fit=fit)
        print(f"{name:<14}", *(run(command, size=size, fit=fit) for size in sizes), sep="   ", flush=True)
