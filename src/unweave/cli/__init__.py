"""The commands. Each parses its options, calls the library, and returns what to print."""

import contextlib
import importlib
import json
import os
import sys

import torch
import transformers

from unweave.cli.options import Parser
from unweave.cli.report import Report


def run(target: str, prog: str, job: str, argv: list[str]) -> None:
    module, function = target.split(":")
    command = getattr(importlib.import_module(f"unweave.cli.commands.{module}"), function)
    parser = Parser(prog, job, argv)
    transformers.logging.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for the result alone
            report: Report = command(parser)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, OSError, ImportError, FloatingPointError, torch.OutOfMemoryError) as error:
        if os.environ.get("UNWEAVE_DEBUG"):
            raise
        sys.exit(f"{prog}: {error}")
    if int(os.environ.get("RANK", 0)) == 0:
        print(json.dumps(report.data) if parser.json else report.text or Report.table(report.data))
