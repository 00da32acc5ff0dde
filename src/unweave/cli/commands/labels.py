"""`unweave label` and `unweave search`."""

import dataclasses
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from unweave.cli import training
from unweave.cli.options import Parser, pick
from unweave.cli.report import Report
from unweave.core.llm import open_llm
from unweave.core.settings import setting
from unweave.core.tables import visible
from unweave.interpret.arguments import LabelArguments
from unweave.interpret.labeling import label_units
from unweave.methods import method_of

JOURNAL_NAME = ".labeling"


@dataclass
class LabelOptions:
    llm: str | None = setting(
        None,
        "Who writes and scores labels: a model's Hub id or folder, or an OpenAI-compatible URL, whose key goes in "
        "UNWEAVE_LLM_KEY. Left out, units get descriptions only.",
    )
    llm_model: str | None = setting(None, "The model to ask for at that URL.")
    output_dir: str | None = setting(None, "Where to save the labelled checkpoint. Default: its own folder.")
    overwrite: bool = setting(False, "Replace an LLM's labels, or another checkpoint in `output_dir`.")


def label(parser: Parser) -> Report:
    parser.positional("checkpoint", "A folder or a Hub id.")
    parser.add_fields("labels", LabelOptions)
    parser.add_fields("text and tests", LabelArguments)
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    options, args = LabelOptions(**pick(values, LabelOptions)), LabelArguments(**pick(values, LabelArguments))
    model_class, source = method_of(values["checkpoint"]).model, Path(values["checkpoint"])
    if not options.output_dir and not source.is_dir():
        raise ValueError("Give --output_dir: a checkpoint on the Hub can't be labelled in place.")
    folder = Path(options.output_dir or source)
    in_place = folder.resolve() == source.resolve()
    if not in_place and (folder / "config.json").exists() and not options.overwrite:
        raise FileExistsError(f"{folder} holds a model. Choose another --output_dir, or add --overwrite.")
    model = training.load(model_class, values)
    if in_place and "llm" in model.units.report and not options.overwrite:
        raise FileExistsError(f"{folder} has labels from {model.units.report['llm']}. Add --overwrite to replace them.")

    llm = open_llm(options.llm, options.llm_model, os.environ.get("UNWEAVE_LLM_KEY")) if options.llm else None
    units = label_units(model, args, llm=llm, journal=folder / JOURNAL_NAME)
    model.save_pretrained(folder)
    if llm:
        shutil.rmtree(folder / JOURNAL_NAME, ignore_errors=True)
    return Report(units.report | {"output_dir": str(folder)})


def search(parser: Parser) -> Report:
    parser.positional("checkpoint", "A labelled checkpoint's folder or Hub id.")
    parser.positional("words", "What a unit should mean. '#12' is an id, and layers.3.mlp some matrices.", nargs="*")
    parser.add_argument("--limit", type=int, default=20, help="The most units to list. [20]")
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    model = training.load(method_of(values["checkpoint"]).model, values)
    if not model.units:
        raise ValueError(f"{values['checkpoint']} has no labels. Run `unweave label` on it.")
    matched = model.units.search(" ".join(values["words"]))
    shown = matched[: values["limit"]]
    rows = {f"{unit.site} #{unit.id}": {"rate": unit.rate, "name": visible(unit.name)} for unit in shown}
    data = {"matches": len(matched), "units": [dataclasses.asdict(unit) for unit in shown]}
    return Report(data, Report.table({"matches": len(matched), "unit": rows}))
