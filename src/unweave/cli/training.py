"""What the training commands share: loading, guarding the output folder, resuming, evaluating, saving."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate import PartialState
from transformers import BitsAndBytesConfig, set_seed
from transformers.utils import SAFE_WEIGHTS_NAME

from unweave.cli.options import Parser, convert_all, fields_of, new_file, pick
from unweave.core.checkpoint.cards import PICTURE_NAME
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.storage import load_into, read_run
from unweave.core.fast.precision import has_fast_bf16
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.files import check_source
from unweave.core.run import RUN_NAME
from unweave.core.settings import setting
from unweave.core.training.resume import last_checkpoint
from unweave.core.training.trainer import UnweaveTrainer
from unweave.methods import METHODS

UNEVALUATED = ".unevaluated"  # marks a folder whose model is trained and saved, but has no figures yet


@dataclass
class SubjectOptions:
    subject: str | None = setting(None, "The subject's Hub id or folder. With a checkpoint, a moved copy of it.")
    revision: str | None = setting(None, "The Hub revision of `subject` or, without that, of the checkpoint.")
    dtype: Literal["float32", "bfloat16", "float16"] | None = setting(None, "The subject's precision.")
    device_map: str | None = setting(None, "Where to put the subject, such as auto.")
    attn_implementation: str | None = setting(None, "The subject's attention, such as sdpa or eager.")
    load_in_4bit: bool = setting(False, "Quantise a PCD's subject. Needs bitsandbytes.")
    trust_remote_code: bool = setting(False, "Let the subject's repository run its own code.")


@dataclass
class RunOptions:
    checkpoint: str | None = setting(None, "Start from this checkpoint, not from the subject alone.")
    half: bool = setting(False, "Round the trained weights to float16, then evaluate and save them.")
    overwrite: bool = setting(False, "Replace the run that `output_dir` holds.")


def loading_options(values: dict[str, Any]) -> dict[str, Any]:
    options = pick(values, SubjectOptions)
    if values.get("checkpoint") and options.get("subject") and "revision" in options:
        options["subject_revision"] = options.pop("revision")
    if options.pop("load_in_4bit", False):
        device = PartialState().device
        dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
        options.setdefault("device_map", {"": device})
        options.setdefault("dtype", dtype)  # of the weights that are not quantised
    return options


def load(model_class: Any, values: dict[str, Any]) -> Any:
    """The checkpoint that `values` names, on the accelerator if there is one."""
    options = loading_options(values)
    model = model_class.from_pretrained(values["checkpoint"], **options)
    return model if "device_map" in options else model.to(PartialState().device)


def add_training_fields(parser: Parser, model_class: Any, trainer_class: type[UnweaveTrainer]) -> None:
    parser.add_fields("subject", SubjectOptions)
    parser.add_fields("run", RunOptions)
    parser.add_fields("model", model_class.config_class)
    parser.add_fields("data", DataArguments)
    parser.add_fields("training", trainer_class.args_class)


def output_folder(values: dict[str, Any]) -> Path:
    if not values.get("output_dir"):
        raise ValueError("Give --output_dir.")
    folder = Path(values["output_dir"])
    if values.get("overwrite") or (folder / UNEVALUATED).exists():
        return folder
    if (folder / "config.json").exists():
        raise FileExistsError(f"{folder} holds a finished run. Choose another --output_dir, or add --overwrite.")
    if not last_checkpoint(folder):
        for name in (SAFE_WEIGHTS_NAME, RUN_NAME, PICTURE_NAME):
            new_file(folder / name, overwrite=False)
    return folder


def train(model_class: Any, trainer_class: type[UnweaveTrainer], values: dict[str, Any]) -> dict[str, Any]:
    """Train, or go on with an unfinished run in `output_dir`. Then evaluate, and save there."""
    folder, overwrite = output_folder(values), values.get("overwrite", False)
    if not values.get("subject") and not values.get("checkpoint"):
        raise ValueError("Give --subject, or --checkpoint to start from.")
    args = trainer_class.args_class(**pick(values, trainer_class.args_class))
    for source in (args.dataset, args.eval_dataset):
        if source:
            check_source(source)  # before the subject is downloaded

    set_seed(args.seed)
    model = _start(model_class, values)
    trainer = trainer_class(model, args)
    trainer.check_data()
    if _awaits_evaluation(trainer, folder, overwrite):
        load_into(model.own_weights(), folder / SAFE_WEIGHTS_NAME)
        model.run = read_run(folder / RUN_NAME)
    else:
        if overwrite:
            _clear_other_runs(trainer, folder)
        trainer.train(args.resume_from_checkpoint or last_checkpoint(folder))
    if values.get("half"):
        for weight in model.own_weights().values():
            if isinstance(weight, torch.nn.Parameter):
                weight.data = weight.data.half().float()
    dtype = "float16" if values.get("half") else None
    if args.should_save:  # before evaluating, so that a failure there can't lose the run
        folder.mkdir(parents=True, exist_ok=True)
        (folder / UNEVALUATED).touch()
        model.save_pretrained(folder, dtype)
    trainer.evaluate()
    if args.should_save:
        model.save_pretrained(folder, dtype)
        (folder / UNEVALUATED).unlink()
    if args.push_to_hub:
        trainer.push_to_hub(dtype=dtype)
    return model.run.metrics | {"output_dir": str(folder)}


def _awaits_evaluation(trainer: UnweaveTrainer, folder: Path, overwrite: bool) -> bool:
    """Whether `folder` holds this run's trained weights, and only its figures are missing."""
    if not (folder / UNEVALUATED).exists() or not (folder / "config.json").exists():
        return False
    try:
        trainer.check_resumable(folder)
    except ValueError:
        if not overwrite:
            raise
        return False
    return True


def _clear_other_runs(trainer: UnweaveTrainer, folder: Path) -> None:
    """This run's own checkpoints stay, so that a command with --overwrite resumes like any other."""
    with contextlib.suppress(ValueError):
        if (last := last_checkpoint(folder)) and not _is_finished(folder, last):
            return trainer.check_resumable(last)
    trainer.accelerator.wait_for_everyone()
    for old in folder.glob("checkpoint-[0-9]*") if trainer.args.should_save else ():
        shutil.rmtree(old)
    trainer.accelerator.wait_for_everyone()


def _is_finished(folder: Path, last: Path) -> bool:
    result = folder / SAFE_WEIGHTS_NAME
    return result.exists() and result.stat().st_mtime_ns >= (last / SAFE_WEIGHTS_NAME).stat().st_mtime_ns


def _start(model_class: Any, values: dict[str, Any]) -> UnweaveModel:
    fields, options = pick(values, model_class.config_class), loading_options(values)
    if not values.get("checkpoint"):
        return model_class.from_subject(**options, **fields)
    model = model_class.from_pretrained(values["checkpoint"], **options)
    for name, value in fields.items():
        if (saved := getattr(model.config, name)) != value:
            raise ValueError(f"{name} is {saved!r} in {values['checkpoint']}, and can't be changed to {value!r}.")
    return model


def trained_arguments(model: Any, values: dict[str, Any]) -> Any:
    """The data and evaluation settings that `model` was trained with, under any in `values`."""
    trainer = METHODS[model.config.model_type].trainer
    new_data = "dataset" in values or "eval_dataset" in values
    names = [*trainer.eval_settings, *([] if new_data else fields_of(DataArguments))]
    trained = model.run.last_stage
    kept = convert_all({name: trained[name] for name in names if name in trained}, fields_of(trainer.args_class))
    return trainer.args_class(**kept | pick(values, trainer.args_class))
