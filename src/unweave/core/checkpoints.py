"""Finding a whole checkpoint, and checking that it belongs to this run."""

import json
import re
from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME

# Settings that change neither the data that a step sees nor what it computes.
_FREE = re.compile(
    r"output_dir|run_name|project|report_to|disable_tqdm|resume_from_checkpoint|local_rank|use_cpu|debug"
    r"|(question_split|eval_(?!dataset|split)|save_|logging_|log_|hub_|push_to_hub|dataloader_|ddp_|trackio_|do_).*"
    r"|(torch_compile|(gradient|activation)_checkpointing|per_device_eval).*"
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


def run_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide a run's result, as they read back from JSON."""
    kept = {name: value for name, value in settings.items() if not _FREE.fullmatch(name)}
    return json.loads(json.dumps(kept, default=str))


def refuse_changes(saved: dict[str, Any], now: dict[str, Any], checkpoint: Path) -> None:
    changes = [
        f"{name} was {saved[name]!r} and is now {now[name]!r}"
        for name in saved
        if name in now and saved[name] != now[name]
    ]
    if changes:
        raise ValueError(f"Can't resume {checkpoint} with other settings: {'; '.join(changes)}.")
