"""The model card, written from a run's own settings and metrics."""

import re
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
        f"{group}/{name}": value for group, row in metrics.get("groups", {}).items() for name, value in row.items()
    }
    return {name: value for name, value in (metrics | groups).items() if isinstance(value, int | float)}


def format_cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " to ".join(map(format_cell, value))
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def table_cells(title: str, rows: dict[str, dict[str, Any]]) -> list[list[str]]:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = ([key, *(format_cell(row.get(column, "")) for column in columns)] for key, row in rows.items())
    return [[title, *columns], *cells]


def markdown_table(title: str, rows: dict[str, dict[str, Any]]) -> str:
    """Names may be a user's, so they are escaped."""
    head, *body = table_cells(title, rows)
    body = [[re.sub(r"([\\`*\[\]<>|!&])", r"\\\1", " ".join(cell.split())) for cell in row] for row in body]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def write_card(
    draft: Path, folder: Path, model: Any, config: UnweaveConfig, run: dict[str, Any], repo_id: str | None
) -> None:
    """Write README.md into `draft`, unless `folder` holds one that is the user's."""
    existing = folder / "README.md"
    if existing.exists() and MARK.encode() not in existing.read_bytes():
        return
    subject = public_name(config.subject_id or "an unnamed model")
    header = ModelCardData(
        library_name="unweave",
        base_model=subject if config.subject_revision else None,
        tags=["interpretability", config.model_type],
    )
    parts = [
        f"---\n{header.to_yaml()}\n---\n{MARK}",
        f"# {model.card_title} for {subject}",
        "This repository holds only the trained weights. Loading it also loads the subject.",
        f"```python\nfrom unweave import {model.__name__}\n\n"
        f'model = {model.__name__}.from_pretrained("{repo_id or folder.resolve().name}")\n'
        f"{model.card_snippet}\n```",
    ]
    if metrics := run.get("metrics"):
        plain = {name: {"value": value} for name, value in metrics.items() if not isinstance(value, dict)}
        parts += ["## Held-out figures", model.card_legend, markdown_table("metric", plain)]
        parts += [markdown_table("questions", metrics["groups"])] if "groups" in metrics else []
    if run.get("stages"):
        data = {public_name(stage.get("dataset") or "") for stage in run["stages"]} - {""}
        steps = " + ".join(str(stage["max_steps"]) for stage in run["stages"])
        on = f" on {', '.join(sorted(data))}" if data else ""
        parts += ["## Training", f"{steps} steps{on}. `{RUN_NAME}` holds every setting and figure."]
    ModelCard("\n\n".join(parts) + "\n").save(draft / "README.md")
