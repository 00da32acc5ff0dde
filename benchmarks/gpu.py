"""Everything that only a GPU can settle, in one run: `make gpu`. It downloads nothing.

    python benchmarks/gpu.py [--parts NAME ...] [--output gpu.json] [--tiny]

Each part has a process of its own and a time limit, and the file is rewritten after each. Parts that the file already
holds, without an error, are not run again. `--tiny` runs small stand-ins on the CPU.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import sys
import tempfile
import time
import traceback
from pathlib import Path

import throughput  # it also puts tests/ on the path
import torch
import transformers
from torch._inductor import config as inductor

from unweave.core.fast.static import CapturedStep
from unweave.core.subject.head import Head, Target
from unweave.vpd.masks import uniform

import tiny
from literal import LiteralPCD, LiteralVPD
from shadow import shadowed

PART_SECONDS = 450
MODES = {
    "literal": None,
    "eager": {"torch_compile": False, "static_step": False},
    "compiled": {"torch_compile": True, "static_step": False},
    "captured": {"torch_compile": True, "static_step": True},
    "whole": {"torch_compile": True, "compile_whole_step": True},
}


def exact(device):
    return {"bf16": False, "use_cpu": device == "cpu"}


def check_gradients(device):
    """Each step's losses and gradients in float32, against tests/literal.py."""
    checked = []
    for kind, recipe in itertools.product(
        ["llama", "gemma2"] if device == "cuda" else ["gemma2"], [None, "vpd-paper", "vpd-default"]
    ):
        subject, settings = tiny.subject(kind).to(device), {}
        if recipe:
            config, settings = tiny.recipe(recipe)
            settings |= {"delta_weight": 1.0} if settings.get("delta_weight") else {}
            model = tiny.vpd(subject, **config)
            tiny.perturb(model.own_weights().values(), 0.05)
            make_literal = functools.partial(LiteralVPD, subject, model, uniform)
        else:
            model = tiny.pcd(subject)
            make_literal = functools.partial(LiteralPCD, subject, model)
        with tempfile.TemporaryDirectory() as folder:
            shadowed(model, make_literal, folder, 5e-3, **settings, **exact(device), static_step=False)
        checked.append(f"{kind}: {recipe or 'pcd'}")
    return {"checked": checked}


def check_capture(device):
    """Captured steps give the gradients of eager ones, and a step that waits for the device still runs."""
    for make in (tiny.pcd, functools.partial(tiny.vpd, matrices=["1.mlp.up_proj"])):
        settings = {"max_steps": 6, "learning_rate": 0.0} | exact(device)
        whole = [{"compile_whole_step": True}] if device == "cuda" else []
        with tempfile.TemporaryDirectory() as folder, inductor.patch(fallback_random=True):  # eager's own draws
            eager = tiny.gradients(make(), folder, static_step=False, **settings)
            for mode in [{"static_step": True}, *whole]:
                captured = tiny.gradients(make(), folder, **mode, **settings)
                tiny.assert_alike(captured[-1], eager[-1], 1e-2)
    if device == "cuda":
        waiting = CapturedStep(lambda x, part: {"square": x * x.item()}, [])
        assert [waiting(x, 0)["square"].item() for x in torch.arange(5, device=device)] == [0, 1, 4, 9, 16]
    return {"steps": len(captured)}


def check_head(device):
    """The KL and its gradient in bfloat16, against float32 logits: for a narrow head and a wide one."""
    for width in (128, 384):
        head = Head(torch.nn.Linear(width, 5003, bias=False, device=device).requires_grad_(False))
        clean, moved = 3 * torch.randn(2, 4, 50, width, device=device)
        with torch.autocast(device, torch.bfloat16):
            fast = head.divergence(head.target(clean), moved.requires_grad_())
        plain = head.divergence(Target(clean), moved)
        results = [{"kl": kl, "slope": torch.autograd.grad(kl.sum(), moved)[0]} for kl in (fast, plain)]
        tiny.assert_alike(*results, 2e-2)
    return {}


def is_timed(row, mode, is_tiny):
    if is_tiny:
        return row.subject is throughput.TINY and mode in ("literal", "eager", "captured")
    if row.settings.get("gradient_checkpointing"):
        return mode == "eager"
    return row.device == "cuda" and (mode != "whole" or bool(row.recipe))  # a PCD's blocks are compiled whole already


def all_parts(is_tiny):
    device = "cpu" if is_tiny else "cuda"
    parts = {"gradients": (check_gradients, device), "capture": (check_capture, device)}
    parts["head"] = check_head, device
    for name, row in throughput.ROWS.items():
        for mode, settings in MODES.items():
            if is_timed(row, mode, is_tiny):
                backend = (
                    {"torch_compile_backend": "aot_eager"} if is_tiny and settings and settings["torch_compile"] else {}
                )
                seconds = 0 if is_tiny else throughput.LEAST_SECONDS
                parts[f"{name}/{mode}"] = throughput.measure, name, not settings, (settings or {}) | backend, seconds
    return parts


def report(pipe, function, *arguments):
    try:
        pipe.send(function(*arguments))
    except Exception:
        pipe.send({"error": traceback.format_exc(limit=-6)})


def run_part(part, start_method):
    context, start = multiprocessing.get_context(start_method), time.perf_counter()
    receiver, sender = context.Pipe(duplex=False)
    (process := context.Process(target=report, args=(sender, *part))).start()
    sender.close()
    try:
        result = receiver.recv() if receiver.poll(PART_SECONDS) else {"error": f"No result in {PART_SECONDS} s."}
    except EOFError:
        result = {"error": "The process died."}
    process.kill()
    process.join()
    return result | {"seconds": round(time.perf_counter() - start, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", default=[""], help="Those whose names start so. Default: all.")
    parser.add_argument("--output", type=Path, default=Path("gpu.json"))
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if not options.tiny and not torch.cuda.is_available():
        sys.exit("There is no CUDA device. Add --tiny to try this script on the CPU.")
    results = json.loads(options.output.read_text())["parts"] if options.output.exists() else {}
    about = {"device": "cpu" if options.tiny else torch.cuda.get_device_name()}
    about |= {"torch": torch.__version__, "transformers": transformers.__version__}
    for name, part in all_parts(options.tiny).items():
        if name.startswith(tuple(options.parts)) and "error" in results.get(name, {"error": "not run"}):
            results[name] = run_part(part, "fork" if options.tiny else "spawn")
            print(name, results[name], flush=True)
            options.output.write_text(json.dumps(about | {"parts": results}, indent=2))
    sys.exit(any("error" in result for result in results.values()))
