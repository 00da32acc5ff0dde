"""Resuming: finding a whole checkpoint, and checking that it belongs to this run."""

import contextlib
import dataclasses
import json
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from transformers import TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.storage import own_config, read_run, saved_config
from unweave.core.reading.files import absolute
from unweave.core.reading.record import ROW_RECORD, TEXT_RECORD
from unweave.core.reading.sources import source_checksum
from unweave.core.run import RUN_NAME

PATHS = ("dataset", "eval_dataset", "questions", "eval_questions", "bank")

# Settings that change neither the data that a step sees nor what it computes.
_FREE = re.compile(
    r"output_dir|run_name|project|report_to|disable_tqdm|resume_from_checkpoint|local_rank|use_cpu|debug"
    r"|(question_split|eval_(?!dataset|split)|save_|logging_|log_|hub_|push_to_hub|dataloader_|ddp_|trackio_|do_).*"
    r"|(torch_compile|static_step|(gradient|activation)_checkpointing|per_device_eval).*"
)


def is_whole(checkpoint: Path) -> bool:
    """The Trainer writes its state last, and removes older checkpoints only after that."""
    try:
        json.loads((checkpoint / TRAINER_STATE_NAME).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return False
    needed = ("model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state*.pth")
    return all(any(checkpoint.glob(pattern)) for pattern in needed)


def last_checkpoint(output_dir: str | Path) -> Path | None:
    steps = {
        int(match[1]): folder
        for folder in Path(output_dir).glob("checkpoint-*")
        if (match := re.fullmatch(r"checkpoint-(\d+)", folder.name)) and is_whole(folder)
    }
    return steps[max(steps)] if steps else None


@contextlib.contextmanager
def saving(checkpoint: Path, is_writer: bool) -> Iterator[None]:
    """A folder is not whole while it is rewritten, and what a full disk leaves of it is removed."""
    if is_writer:
        (checkpoint / TRAINER_STATE_NAME).unlink(missing_ok=True)
    try:
        yield
    except (OSError, RuntimeError) as error:  # torch.save raises the second
        if (checkpoint / TRAINER_STATE_NAME).exists():  # it was a later step that failed
            raise
        shutil.rmtree(checkpoint, ignore_errors=True)
        raise OSError(
            f"Could not save {checkpoint}. Is the disk full? Earlier checkpoints are whole. {error}"
        ) from error


def resume_point(wanted: str | Path | bool | None, output_dir: str) -> Path | None:
    if not wanted:
        return None
    checkpoint = last_checkpoint(output_dir) if wanted is True else Path(wanted)
    if checkpoint is None or not is_whole(checkpoint):
        raise ValueError(f"There is no whole checkpoint to resume in {checkpoint or output_dir}.")
    return checkpoint


def run_settings(settings: dict[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """The settings that decide a run's weights, as they read back from JSON."""
    kept = {name: value for name, value in settings.items() if name in also or not _FREE.fullmatch(name)}
    return json.loads(json.dumps(kept, default=str))


def stage_record(args: TrainingArguments, eval_settings: Collection[str]) -> dict[str, Any]:
    """What `run.json` keeps of one call of `train`: enough to check a resume, and to evaluate again."""
    stage = run_settings(args.to_dict() | {"world_size": args.world_size}, eval_settings)
    stage |= {name: absolute(stage[name]) for name in PATHS if stage.get(name)}
    return stage | {
        f"{name}_checksum": source_checksum(stage[name]) for name in ("questions", "bank") if stage.get(name)
    }


def check_resumable(checkpoint: Path, stage: dict[str, Any], model: UnweaveModel, unrecorded: dict[str, Any]) -> None:
    earlier = unrecorded | run_settings(read_run(checkpoint / RUN_NAME).last_stage)
    if TEXT_RECORD in earlier and TEXT_RECORD in stage:  # the text is known by its content, and may have moved
        earlier = {name: value for name, value in earlier.items() if name not in (TEXT_RECORD, "dataset")}
    refuse_changes(earlier, stage, checkpoint)
    saved = own_config(type(model.config), saved_config(checkpoint))
    model.check_subject(saved)
    fields = [field.name for field in dataclasses.fields(saved) if "help" in field.metadata]
    before, now = ({name: getattr(config, name) for name in fields} for config in (saved, model.config))
    refuse_changes(run_settings(before), run_settings(now), checkpoint)


def refuse_changes(saved: dict[str, Any], now: dict[str, Any], checkpoint: Path) -> None:
    changes = [_change(name, saved[name], now[name]) for name in saved if name in now and saved[name] != now[name]]
    if changes:
        raise ValueError(f"Can't resume {checkpoint} with other settings: {'; '.join(changes)}.")


def _change(name: str, before: Any, now: Any) -> str:
    if name == ROW_RECORD:
        return "the questions have changed"
    change = f"{name} was {before!r} and is now {now!r}"
    return f"the {name.removesuffix('_checksum')} has changed ({change})" if name.endswith("_checksum") else change
