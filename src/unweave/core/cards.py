"""The model card, written from a run's own settings and metrics."""

from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from unweave.core.configuration import UnweaveConfig

RUN_NAME = "run.json"
MARK = "<!-- Written by unweave at each save. Delete this line to keep your own edits. -->"


def public_name(name: str) -> str:
    """A Hub id as it is; of a local path, only the last part."""
    return Path(name).name if Path(name).is_absolute() else name


def flatten(metrics: dict[str, Any]) -> dict[str, float]:
    """The plain figures, and those of each row of the `groups` table, as loggers take them."""
    groups = {
        f"{group}/{name}": value
        for group, row in metrics.get("groups", {}).items()
        for name, value in row.items()
    }
    return {name: value for name, value in (metrics | groups).items() if isinstance(value, int | float)}


def write_card(
    draft: Path, folder: Path, model: Any, config: UnweaveConfig, run: dict[str, Any], repo_id: str | None
) -> None:
    """Write README.md into `draft`, unless `folder` holds one that is the user's."""
    existing = folder / "README.md"
    if existing.exists() and MARK.encode() not in existing.read_bytes():
        return
    subject = public_name(config.subject_id or "an unnamed model")
    data = ModelCardData(
        library_name="unweave",
        base_model=subject if config.subject_revision else None,
        tags=["interpretability", config.model_type],
    )
    parts = [
        f"---\n{data.to_yaml()}\n---\n{MARK}",
        f"# {model.card_title} for {subject}",
        "This repository holds only the trained weights. Loading it also loads the subject.",
        f"```python\nfrom unweave import {model.__name__}\n\n"
        f'model = {model.__name__}.from_pretrained("{repo_id or folder.resolve().name}")\n'
        f"{model.card_snippet}\n```",
    ]
    if metrics := run.get("metrics"):
        rows = [f"| `{name}` | {value:.4g} |" for name, value in flatten(metrics).items()]
        parts += ["## Held-out figures", "\n".join(["| metric | value |", "|---|---|", *rows])]
    if run.get("stages"):
        parts += [f"`{RUN_NAME}` holds the training settings."]
    ModelCard("\n\n".join(parts) + "\n").save(draft / "README.md")
