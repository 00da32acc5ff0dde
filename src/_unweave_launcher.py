"""The `unweave` command. It lives outside the package so that `--help` need not import PyTorch."""

import atexit
import gc
import importlib
import importlib.metadata
import sys
from types import ModuleType

# Each command's function in `unweave.cli`, and its job.
COMMANDS = {
    "quickstart": ("quickstart:quickstart", "Run both methods end to end on a small model."),
    "pcd pretrain": ("pcd_stages:pretrain", "Train a concept encoder and its decoder on text."),
    "pcd synthsys": ("pcd_stages:synthsys", "Build questions about what a chat model assumes."),
    "pcd recall": ("pcd_stages:recall", "Teach a PCD's encoder to keep context from outside the span."),
    "pcd finetune": ("pcd_stages:finetune", "Teach a PCD's decoder to answer questions."),
    "pcd run": ("pcd_stages:run", "Run all the stages of a PCD recipe in order."),
    "pcd explain": ("pcd:explain", "Ask a PCD about a text, and see its concepts."),
    "pcd audit": ("pcd:audit", "Plant secrets, and measure how often a PCD recovers them."),
    "vpd train": ("vpd:train", "Decompose a model's weight matrices."),
    "vpd fit": ("vpd:fit", "Decompose them in closed form: dense, but quick at any size."),
    "vpd toy": ("vpd:toy", "Decompose a toy model, and score that against its known mechanisms."),
    "vpd graph": ("analyses:graph", "Draw the subcomponents behind one prediction."),
    "vpd attention": ("analyses:attention", "Show what makes a layer's heads attend, and what they carry."),
    "vpd behaviour": ("analyses:behaviour", "Find the subcomponents behind a behaviour, and test them."),
    "vpd edit": ("edits:edit", "Remove, scale or redirect subcomponents, and export the result."),
    "vpd cluster": ("analyses:cluster", "Group subcomponents that fire together."),
    "trace": ("analyses:trace", "Go from a PCD's answer to the subcomponents that write it."),
    "evaluate": ("checkpoints:evaluate", "Measure a checkpoint on held-out data."),
    "label": ("labels:label", "Describe a checkpoint's units, and have an LLM label them."),
    "search": ("labels:search", "Find units by meaning."),
    "demo": ("checkpoints:demo", "Explore checkpoints in the browser."),
    "push": ("checkpoints:push", "Upload a checkpoint to the Hugging Face Hub."),
    "space": ("checkpoints:publish_space", "Publish a demo of checkpoints that are on the Hub."),
}


def usage() -> str:
    commands = "\n".join(f"  {name:<14} {job}" for name, (_, job) in COMMANDS.items())
    return (
        "usage: unweave COMMAND [options]\n\nLook inside a Hugging Face language model.\n\n"
        f"commands:\n{commands}\n\n`unweave COMMAND --help` lists a command's options."
    )


def _import_commands() -> ModuleType:
    """The libraries make a million objects that never die, and the collector would visit them over and over."""
    if "unweave" not in sys.modules:
        gc.disable()
        importlib.import_module("unweave")
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton's bindings report leaks at exit
    return importlib.import_module("unweave.cli")


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    for name, (target, job) in COMMANDS.items():
        if argv[: len(words := name.split())] == words:
            _import_commands().run(target, f"unweave {name}", job, argv[len(words) :])
            return
    if argv == ["--version"]:
        print(importlib.metadata.version("unweave"))
    elif not argv or argv[-1] in ("-h", "--help"):
        print(usage())
    else:
        print(f"unweave: there is no command {' '.join(argv[:2])!r}.\n\n{usage()}", file=sys.stderr)
        sys.exit(2)
