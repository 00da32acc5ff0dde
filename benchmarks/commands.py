"""Seconds and peak memory of the commands that take a decomposition, on an input and on ten times that.

python benchmarks/commands.py

Each runs in a new process. The time leaves out the imports. Run it twice: the first run also samples text.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

VPD = str(Path(__file__).parents[1] / "hub_cards" / "vpd-pythia-14m")
RUN = """
import contextlib, io, resource, sys, time, _unweave_launcher, unweave
start = time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    _unweave_launcher.main(sys.argv[1:])
print(f"{time.perf_counter() - start:6.1f} s {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:5.2f} GB")
"""
COMMANDS = {
    "label {vpd} --output_dir {out} --tokens {size}": (4_000, 40_000),
    "vpd cluster {vpd} --tokens {size}": (4_000, 40_000),
    "vpd edit {vpd} --remove layers.5.mlp.dense_4h_to_h:7 --output_dir {out} --tokens {size}": (1_600, 16_000),
    "vpd graph {vpd} '{size}'": ("He moved to the United", " ".join(["He moved to the United"] * 10)),
    "evaluate {vpd} --eval_pgd_steps 20 --eval_windows {size}": (1, 10),
    "search {vpd} the --limit {size}": (20, 200),
}

for command, sizes in COMMANDS.items():
    cells = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as out:
            words = shlex.split(command.format(vpd=shlex.quote(VPD), out=out, size=size))
            done = subprocess.run([sys.executable, "-c", RUN, *words], capture_output=True, text=True, check=True)
        cells.append(done.stdout.strip())
    print(f"{command.partition(' {')[0]:<12}", *cells, sep="   ", flush=True)
