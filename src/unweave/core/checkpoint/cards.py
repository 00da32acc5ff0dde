"""The model card, written from a run's own settings and metrics."""

import copy
import dataclasses
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from transformers import TrainingArguments

from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.data.sampling import SAMPLED
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.files import is_local
from unweave.core.reading.record import ROW_RECORD, TEXT_RECORD
from unweave.core.run import RUN_NAME, Run
from unweave.core.tables import as_text, flatten, markdown_table

CARD_NAME, PICTURE_NAME = "README.md", "evaluation.png"
MARK = "<!-- Written by unweave at each save. Delete this line to keep your own edits. -->"


def public_name(name: str) -> str:
    """A Hub id as it is; of a local path, only the last part."""
    return Path(os.path.abspath(name)).name if name and is_local(name) else name  # noqa: PTH100


def public_run(run: Run) -> Run:
    """A copy of a run with its local paths cut."""
    run = copy.deepcopy(run)
    for part in (*run.stages, run.measured_on):
        names = (key for key, value in part.items() if isinstance(value, str) and key not in (TEXT_RECORD, ROW_RECORD))
        part |= {key: public_name(part[key]) for key in names}
    return run


def is_users(card: Path) -> bool:
    return card.exists() and MARK.encode() not in card.read_bytes()


def data_name(stage: dict[str, Any], key: str = "dataset") -> str:
    return public_name(stage.get(key) or stage.get("dataset") or stage.get("text") or SAMPLED)


def write_card(draft: Path, model: Any, config: UnweaveConfig, run: Run, name: str) -> None:
    """Write the card, and its picture if the method has one. `name` is what loads the checkpoint."""
    subject, stages = public_name(config.subject_id or "an unnamed model"), run.stages
    metrics, measured = run.metrics, run.measured_on
    held_out = public_name(measured.get("text") or data_name(run.last_stage, "eval_dataset"))
    slug = re.sub(r"[^\w./-]", "-", held_out, flags=re.ASCII)  # the Hub wants something like a dataset id
    results = [EvalResult("interpretability", slug, held_out, key, value) for key, value in flatten(metrics).items()]
    header = ModelCardData(
        library_name="unweave",
        base_model=subject if config.subject_revision else None,
        base_model_relation="adapter" if config.subject_revision else None,
        tags=["interpretability", config.model_type],
        model_name=name.rpartition("/")[2],
        eval_results=results or None,
    )
    kind = type(model).__name__
    parts = [
        f"---\n{header.to_yaml()}\n---\n{MARK}",
        f"# {model.card_title} for {as_text(subject)}",
        *([f"**{verdict}**"] if metrics and (verdict := model.card_verdict(metrics)) else []),
        "This repository holds only the trained weights. Loading it also loads the subject.",
        f"```python\nfrom unweave import {kind}\n\nmodel = {kind}.from_pretrained({json.dumps(name)})\n"
        f"{model.card_snippet}\n```",
        "## Use and limits",
        model.card_limits,
    ]
    if metrics:
        title = "Held-out figures" if measured.get("held_out", True) else "Figures on text that training may have seen"
        parts += [f"## {title}", f"Text: {as_text(held_out)}. {model.card_legend}", *_tables(metrics)]
        if model.draw_metrics(metrics, draft / PICTURE_NAME):
            parts.append(f"![The figures as plots]({PICTURE_NAME})")
    if model.units:
        legend = (
            "Each live unit is described by the tokens at and after which it fires. `description_score` is how well "
            "that tells firing from silent tokens in other text, and `description_shuffled` is its control."
        )
        if "llm" in model.units.report:
            legend += " The labels are model-written. `detection_shuffled` scores them on other units: the control."
        parts += ["## Labels", legend, *_tables(model.units.report)]
    if stages:
        parts += ["## Training", *_training(config, stages), f"`{RUN_NAME}` holds every setting and figure."]
    ModelCard("\n\n".join(parts) + "\n").save(draft / CARD_NAME)


def _tables(figures: dict[str, Any]) -> Iterator[str]:
    plain = {name: {"value": value} for name, value in figures.items() if not isinstance(value, dict)}
    yield markdown_table("figure", plain)
    for name in ("groups", "scores"):
        if figures.get(name):
            yield markdown_table(name, figures[name])


def _training(config: UnweaveConfig, stages: list[dict[str, Any]]) -> Iterator[str]:
    """The settings that a recipe can hold: the config's, and those of each stage that unweave defines."""
    own = (field.name for field in dataclasses.fields(config) if "help" in field.metadata)
    yield _yaml({name: value for name in own if len(str(value := getattr(config, name))) < 200})
    general = {field.name for field in dataclasses.fields(TrainingArguments)}
    general |= {"eval_windows", "text", TEXT_RECORD, ROW_RECORD}
    general -= {"max_steps", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "seed"}
    general -= {"warmup_steps", "lr_scheduler_type"} | {field.name for field in dataclasses.fields(DataArguments)}
    for number, stage in enumerate(stages, 1):
        title = f"Stage {number}: {stage['max_steps']} steps. Text: {as_text(data_name(stage))}."
        kept = {name: value for name, value in stage.items() if name not in general and value is not None}
        kept = {name: value for name, value in kept.items() if not name.endswith("_checksum")}
        kept |= {name: public_name(value) for name, value in kept.items() if isinstance(value, str)}
        yield f"{title}\n\n<details><summary>Settings</summary>\n\n{_yaml(kept)}\n\n</details>"


def _yaml(settings: dict[str, Any]) -> str:
    """An indented block, which no value can end as it could a fenced one."""
    return "\n".join(f"    {line}" for line in yaml.safe_dump(settings, sort_keys=False).splitlines())
