"""`unweave vpd edit`."""

import re
from pathlib import Path
from typing import Any

from unweave.cli import training
from unweave.cli.analysis_options import add_analysis_options, add_components_option, corpus_and_rows, read_components
from unweave.cli.options import Parser
from unweave.cli.report import Report
from unweave.vpd import editing
from unweave.vpd.analysis.drivers import Components
from unweave.vpd.modeling import VPDDecomposition

COMPONENT = "component"  # in place of a matrix, with --components


def _parse_edit(kind: str, text: str) -> tuple[str, int, str]:
    if not (match := re.fullmatch(r"([^:]+):(\d+)" + ("()" if kind == "remove" else "=(.+)"), text, re.DOTALL)):
        raise ValueError(f"--{kind} takes MATRIX:ID{'' if kind == 'remove' else '=VALUE'}, not {text!r}.")
    return match[1], int(match[2]), match[3]


def edit(parser: Parser) -> Report:
    add_analysis_options(parser, "Where to save the edited subject, as a plain transformers model.")
    many: dict[str, Any] = {"nargs": "+", "default": [], "action": "extend"}
    parser.add_argument(
        "--remove", metavar="MATRIX:ID", help="Such as layers.3.mlp.dense_4h_to_h:12, or component:3.", **many
    )
    parser.add_argument("--scale", metavar="MATRIX:ID=FACTOR", help="Multiply a subcomponent.", **many)
    parser.add_argument("--redirect", metavar="MATRIX:ID=TOKEN", help="Make it promote a token.", **many)
    parser.add_argument("--strength", type=float, default=1.0, help="Of redirections. [1]")
    parser.add_argument("--tokens", type=int, default=16_384, help="Held-out tokens to measure on. [16384]")
    parser.add_argument("--prompt", help="Continue this text, before and after the edits.")
    parser.add_argument("--adapter", action="store_true", help="Save only the edits, as a LoRA for peft.")
    add_components_option(parser)
    values = parser.values()
    wanted = [(kind, *_parse_edit(kind, text)) for kind in ("remove", "scale", "redirect") for text in values[kind]]
    if not wanted:
        raise ValueError("Give --remove, --scale or --redirect.")
    if (folder := values["output_dir"]) and any(Path(folder).glob("*")) and not values["overwrite"]:
        raise FileExistsError(f"{folder} is not empty. Choose another --output_dir, or add --overwrite.")
    model = training.load(VPDDecomposition, values)
    corpus, rows = corpus_and_rows(model, values)
    edits = []
    for kind, matrix, unit, value in wanted:
        members = _members(matrix, unit, read_components(values))
        if kind == "redirect":
            windows = next(corpus.batches(rows, 0))
            edits += [editing.redirect(model, *member, value, windows, values["strength"]) for member in members]
        else:
            edits += editing.scale_all(model, members, float(value or 0))
    result: dict[str, Any] = model.validity | {"where": editing.edit_effects(model, edits, corpus.held_out(rows))}
    if values["prompt"]:
        result["before"], result["after"] = (editing.generate(model, own, values["prompt"]) for own in ([], edits))
    if folder and values["adapter"]:
        editing.export_adapter(model, edits, folder)
    elif folder:
        editing.export_edited(model, edits, folder, values["overwrite"])
    return Report(result | ({"output_dir": folder} if folder else {}))


def _members(matrix: str, unit: int, components: Components | None) -> list[tuple[str, int]]:
    if matrix != COMPONENT:
        return [(matrix, unit)]
    if unit >= len(components or ()):
        raise ValueError(f"There is no component {unit}. Give --components, which are numbered from 0.")
    return (components or ())[unit]["members"]
