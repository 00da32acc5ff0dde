"""Runs that are killed, interrupted or out of disk. `python tests/test_kills.py FOLDER 20` tries 20 kills each."""

import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from _unweave_launcher import main
from unweave.core.training.resume import is_whole, last_checkpoint

import tiny

STEPS = 8
COMMANDS = {
    "pcd": "pcd pretrain --num_concepts 32 --k 4 --lora_dropout 0.1 --dead_after_tokens 20 --revival_weight 0.1",
    "vpd": "vpd train --matrices mlp --gate_width 8 --sequence_length 8 --fit_tokens 256 --calibration_tokens 32",
}
# Children start from a process that has already imported everything, and has never computed.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["unweave.cli.vpd", "unweave.cli.pcd_stages", "datasets", "matplotlib.figure", "tiny"])


def run_quietly(argv, largest_file):
    sys.stderr = Path(argv[argv.index("--output_dir") + 1] + ".log").open("a", buffering=1)  # noqa: SIM115
    sys.stdout = sys.stderr
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    main(argv)


class Runs:
    def __init__(self, root, method):
        self.root, self.method = root, method
        tiny.subject().save_pretrained(root / "subject")
        tiny.tokenizer().save_pretrained(root / "subject")
        (root / "text.txt").write_text("\n".join(tiny.texts()))
        process = self.start("whole")
        self.wait_for("whole/checkpoint-1", process)
        began = time.monotonic()
        self.wait_for(f"whole/checkpoint-{STEPS}", process)
        self.step_seconds = (time.monotonic() - began) / (STEPS - 1)
        process.join()

    def start(self, name, *extra, largest_file=None):
        places = [
            "--subject",
            self.root / "subject",
            "--dataset",
            self.root / "text.txt",
            "--output_dir",
            self.root / name,
        ]
        sizes = f"--max_steps {STEPS} --save_steps 1 --eval_windows 2 --per_device_train_batch_size 4"
        argv = [*COMMANDS[self.method].split(), *sizes.split(), *map(str, places), *extra]
        process = PROCESSES.Process(target=run_quietly, args=(argv, largest_file))
        process.start()
        return process

    def wait_for(self, pattern, process):
        while not any(self.root.glob(pattern)):
            assert process.is_alive(), [log.read_text() for log in self.root.glob("*.log")]
            time.sleep(0.001)

    def finish_and_compare(self, name, *extra):
        if not (self.root / name / "config.json").exists() or extra:
            (process := self.start(name, *extra)).join()
            assert process.exitcode == 0, (self.root / f"{name}.log").read_text()
        found, expected = (load_file(self.root / run / "model.safetensors") for run in (name, "whole"))
        assert_close(found, expected, rtol=0, atol=0)

    def survive_a_kill(self, seed):
        """Kill some way past the start of a random save. Says whether that left a checkpoint half written."""
        rng, name = random.Random(seed), f"killed-{seed}"
        process = self.start(name)
        self.wait_for(f"{name}/checkpoint-{rng.randint(1, STEPS)}", process)
        time.sleep(rng.random() * self.step_seconds * (1.5 if seed % 2 else 0.3))
        process.kill()
        process.join()
        torn = not all(map(is_whole, (self.root / name).glob("checkpoint-*")))
        self.finish_and_compare(name)
        return torn


@pytest.fixture(scope="module", params=COMMANDS)
def runs(request, tmp_path_factory):
    return Runs(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_killed_run_ends_as_an_unbroken_one(runs, seed):
    runs.survive_a_kill(seed)


def test_a_run_killed_after_its_last_step_takes_no_more(runs):
    process = runs.start("late")
    runs.wait_for(f"late/checkpoint-{STEPS}/trainer_state.json", process)
    time.sleep(0.01)
    process.kill()
    runs.finish_and_compare("late")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_overwrite_still_resumes(runs, number):
    name, extra = number.name, ("--overwrite", "--save_steps", "3")
    process = runs.start(name, *extra)
    runs.wait_for(f"{name}/checkpoint-3", process)
    os.kill(process.pid, number)
    process.join()
    saved = last_checkpoint(runs.root / name)
    assert (
        process.exitcode == 128 + number and f"saved step {saved.name[11:]}" in (runs.root / f"{name}.log").read_text()
    )
    (saved / "witness").touch()
    runs.finish_and_compare(name, *extra, "--save_total_limit", "9")
    assert (saved / "witness").exists()


def test_a_full_disk_leaves_the_last_checkpoint_whole(runs):
    process = runs.start("full")
    runs.wait_for("full/checkpoint-2", process)
    process.terminate()
    process.join()
    saved = last_checkpoint(runs.root / "full")
    for file in ("model.safetensors", "optimizer.pt"):
        runs.start("full", largest_file=(saved / file).stat().st_size - 100).join()
        assert last_checkpoint(runs.root / "full") == saved and all(map(is_whole, saved.parent.glob("checkpoint-*")))
    assert (runs.root / "full.log").read_text().count("Is the disk full?") == 2
    runs.finish_and_compare("full")


if __name__ == "__main__":
    for method in COMMANDS:
        trial = Runs(Path(sys.argv[1], method), method)
        torn = [trial.survive_a_kill(seed) for seed in range(int(sys.argv[2]))]
        print(json.dumps({"method": method, "survived": len(torn), "during_a_save": sum(torn)}))
