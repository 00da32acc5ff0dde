"""The commands that train a PCD, a stage at a time or from one recipe."""

import functools
import gc
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import PartialState

from unweave.cli import training
from unweave.cli.options import Parser, convert_all, pick
from unweave.cli.report import Report
from unweave.core.journal import Journal
from unweave.core.llm import LocalLLM, open_llm
from unweave.core.reading.files import OUTPUT_MARK, files_checksum
from unweave.core.reading.sources import source_checksum
from unweave.core.settings import refuse_unknown, setting
from unweave.core.training.resume import PATHS, refuse_changes, run_settings
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.synthsys import SynthSysArguments, build_synthsys
from unweave.pcd.training.arguments import STAGES, PCDTrainingArguments
from unweave.pcd.training.trainer import PCDTrainer


@dataclass
class JudgeOptions:
    output_dir: str | None = setting(None, "Where to write the dataset.")
    judge: str | None = setting(
        None,
        "A model's Hub id or folder, or an OpenAI-compatible URL, whose key goes in UNWEAVE_JUDGE_KEY. Default: "
        "the subject.",
    )
    judge_model: str | None = setting(None, "The model to ask for at that URL.")


def _train(stage: str, values: dict[str, Any]) -> dict[str, Any]:
    if stage != "pretrain" and not values.get("checkpoint"):
        raise ValueError("Give --checkpoint, the PCD to go on from.")
    return training.train(PCD, PCDTrainer, STAGES[stage] | values)


def _stage_command(stage: str, parser: Parser) -> Report:
    parser.epilog = f"This stage changes these defaults: {STAGES[stage]}" if STAGES[stage] else None
    training.add_training_fields(parser, PCD, PCDTrainer)
    return Report(_train(stage, parser.values()))


pretrain, recall, finetune = (functools.partial(_stage_command, stage) for stage in STAGES)


def _add_synthsys_fields(parser: Parser) -> None:
    parser.add_fields("subject", training.SubjectOptions)
    parser.add_fields("output and judge", JudgeOptions)
    parser.add_fields("conversations", SynthSysArguments)


def _synthsys(values: dict[str, Any]) -> dict[str, Any]:
    if not values.get("subject") or not values.get("output_dir"):
        raise ValueError("Give --subject and --output_dir.")
    args, options = SynthSysArguments(**pick(values, SynthSysArguments)), training.loading_options(values)
    subject = LocalLLM.load(options.pop("subject"), **options)
    name, key = values.get("judge"), os.environ.get("UNWEAVE_JUDGE_KEY")
    judge = open_llm(name, values.get("judge_model"), key) if name else subject
    return build_synthsys(subject, values["output_dir"], args, judge)


def synthsys(parser: Parser) -> Report:
    _add_synthsys_fields(parser)
    return Report(_synthsys(parser.values()))


def run(parser: Parser) -> Report:
    """Each stage gets the recipe's top-level settings, then its own, then the flags."""
    parser.epilog = "A recipe has `stages:`, with settings under any of synthsys, pretrain, recall and finetune."
    training.add_training_fields(parser, PCD, PCDTrainer)
    _add_synthsys_fields(parser)
    flags, recipe = parser.flags_and_recipe()
    if not isinstance(stages := recipe.pop("stages", None), dict) or not stages:
        raise ValueError("Give --config, a recipe with `stages`.")
    refuse_unknown(stages, ["synthsys", *STAGES], "stage")
    shared = convert_all(recipe, parser.fields)
    plans = {name: shared | convert_all(own or {}, parser.fields) | flags for name, own in stages.items()}
    if not (root := (shared | flags).get("output_dir")):
        raise ValueError("Give --output_dir.")
    if any(plan.get("overwrite") for plan in plans.values()):
        raise ValueError("A recipe's stages are never overwritten. Choose another --output_dir.")
    for name in plans.keys() & STAGES.keys():  # a late stage's mistakes surface before the first starts
        PCDTrainingArguments(**pick(STAGES[name] | plans[name], PCDTrainingArguments))

    if not any(Path(root).glob("*")):
        Path(root).mkdir(parents=True, exist_ok=True)
        Path(root, OUTPUT_MARK).touch()

    results: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    for name, plan in plans.items():
        folder = Path(root, name)
        values = plan | inputs | {"output_dir": str(folder)}
        if "synthsys" in plans and "questions" in (STAGES.get(name, {}) | plan).get("tasks", ()):
            values.setdefault("questions", str(Path(root, "synthsys")))
        results[name] = _run_once(name, values, run_settings(plan), Journal(root))
        inputs |= {} if name == "synthsys" else {"checkpoint": str(folder)}
    numbers = {stage: _numbers(figures) for stage, figures in results.items()}
    last = results[name]
    return Report(last | {"stages": results}, Report.table(last | {"attributes": {}, "stages": numbers}))


def _numbers(figures: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if isinstance(value, float)}


def _input_checksums(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, int | None]:
    """Of what a stage reads from disk. Labelling a checkpoint changes neither its weights nor this."""
    sums = {}
    for name in filter(values.get, names):
        if name in PATHS:
            sums[f"{name}_checksum"] = source_checksum(values[name])
        elif (folder := Path(values[name])).is_dir():
            sums[f"{name}_checksum"] = files_checksum(sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")]))
    return sums


def _run_once(name: str, values: dict[str, Any], plan: dict[str, Any], journal: Journal) -> dict[str, Any]:
    """A finished stage leaves a record, and is skipped when the recipe runs again on the same inputs."""
    inputs = _input_checksums(values, ("subject", "bank") if name == "synthsys" else (*PATHS, "subject", "checkpoint"))
    if done := journal.read(name):
        before, now = ({key: side.get(key) for key in done["settings"] | plan} for side in (done["settings"], plan))
        refuse_changes(before | done.get("inputs", {}), now | inputs, Path(values["output_dir"]))
        return done["result"]
    print(f"\nStage: {name}")
    if name == "synthsys" and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("The synthsys stage runs in one process. Run the recipe so until that stage ends.")
    result = _synthsys(values) if name == "synthsys" else _train(name, values)
    gc.collect()  # a trainer and its callbacks refer to each other, and would keep this stage's subject
    state = PartialState()
    if state.is_main_process:
        journal.write(name, {"settings": plan, "inputs": inputs, "result": result})
    state.wait_for_everyone()
    return result
