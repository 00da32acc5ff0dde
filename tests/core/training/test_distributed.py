"""Two CPU ranks against one process. Run as a script, this file is each rank's part."""

import os
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import torch
from torch.testing import assert_close

from unweave.vpd.masks import Sources

import tiny

MIXED = {"window_share": 0.5, "tasks": {"hint": 1, "repeat": 1, "goal": 1}}
SETTINGS = {
    "pcd": {"dead_after_tokens": 32, "revival_weight": 0.1, "encoder_warmup_tokens": 300} | MIXED,
    "vpd": tiny.UNRANDOM,
}


def gradients(name, folder, **settings):
    model = getattr(tiny, name)()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sources, "uniform", classmethod(tiny.fixed_sources))
        return tiny.gradients(model, folder, use_cpu=True, **SETTINGS[name], **settings), model.own_weights()


def run_rank(folder):
    found = {}
    for name in SETTINGS:
        found[name] = gradients(name, folder, per_device_train_batch_size=2, gradient_accumulation_steps=2)
        settings = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "use_cpu": True}
        stream = datasets.Dataset.from_dict({"text": tiny.texts(300)}).to_iterable_dataset()
        for run, checkpoint in (("whole", None), ("resumed", folder / name / "checkpoint-2")):
            trainer = tiny.trainer(getattr(tiny, name)(), folder / name, stream, **settings)
            trainer.train(checkpoint)
            found[name, run] = trainer.model.own_weights()
        found[name, "metrics"] = trainer.evaluate()["eval_windows"]
    found["sources"] = trainer.objective.adversary.sources.subcomponents
    torch.save(found, folder / f"rank-{os.environ['RANK']}.pt")


def test_two_ranks_agree_with_one_process(tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
    subprocess.run([sys.executable, *launch, "--local_addr=127.0.0.1", __file__, tmp_path], check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))

    for name in SETTINGS:
        steps, weights = gradients(name, tmp_path, per_device_train_batch_size=8)
        for found, expected in zip(first[name][0], steps, strict=True):
            tiny.assert_alike(found, expected, 2e-3)
        if name == "pcd":
            assert torch.equal(second[name][1]["encoder.idle_tokens"], weights["encoder.idle_tokens"])
        assert_close(first[name, "whole"], second[name, "whole"], rtol=0, atol=0)
        assert_close(second[name, "resumed"], first[name, "whole"], rtol=0, atol=0)
        assert first[name, "metrics"] == second[name, "metrics"] == 8
    assert (first["sources"] - second["sources"]).abs().mean() > 0.2  # independent draws differ by 1/3


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
