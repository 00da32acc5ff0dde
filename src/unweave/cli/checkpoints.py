"""Commands that take a checkpoint of either method."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

from unweave.cli import training
from unweave.cli.options import Parser, convert_all, fields_of, pick
from unweave.cli.report import Report
from unweave.core.arguments import DataArguments
from unweave.core.files import check_source
from unweave.pcd.modeling import PCDForConditionalExplanation
from unweave.pcd.trainer import PCDTrainer
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.trainer import VPDTrainer

METHODS: dict[str, tuple[Any, Any]] = {
    "unweave_pcd": (PCDForConditionalExplanation, PCDTrainer),
    "unweave_vpd": (VPDDecomposition, VPDTrainer),
}


def _method(checkpoint: str) -> tuple[Any, Any]:
    check_source(checkpoint)
    kind = PreTrainedConfig.get_config_dict(checkpoint)[0].get("model_type")
    if kind not in METHODS:
        raise ValueError(f"{checkpoint} holds no unweave checkpoint" + (f", but a {kind} model." if kind else "."))
    return METHODS[kind]


def evaluate(parser: Parser) -> Report:
    parser.positional("checkpoint", "A folder or a Hub id.")
    parser.add_fields("subject", training.SubjectOptions)
    parser.add_fields("data (by default, the held-out part of what it was trained on)", DataArguments)
    for _, trainer in METHODS.values():
        parser.add_fields(trainer.__name__[:3], trainer.args_class, trainer.eval_settings)
    values = parser.values()
    model_class, trainer = _method(values["checkpoint"])
    if model_class is VPDDecomposition:
        values.setdefault("dtype", "float32")
    model = training.load(model_class, values)

    new_data = "dataset" in values or "eval_dataset" in values
    names = [*trainer.eval_settings, *([] if new_data else fields_of(DataArguments))]
    trained = (model.run.get("stages") or [{}])[-1]
    kept = convert_all({name: trained[name] for name in names if name in trained}, fields_of(trainer.args_class))
    args = trainer.args_class(**kept | pick(values, trainer.args_class))
    metrics = trainer.held_out_metrics(model, args, trainer.make_corpus(model, args))
    return Report(metrics | {"dataset": args.eval_dataset or args.dataset or "sampled by the subject"})


def push(parser: Parser) -> Report:
    parser.positional("checkpoint", "The folder to upload.")
    parser.positional("repo_id", "Where to, as user/name.")
    parser.add_argument("--private", action="store_true", default=None, help="Make a new repository private.")
    parser.add_argument("--to_folder", metavar="DIR", help="Write the upload to a new folder, and send nothing.")
    parser.add_argument("--half", action="store_true", help="Store the weights in float16.")
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    model = _method(values["checkpoint"])[0].from_pretrained(values["checkpoint"], **training.loading_options(values))
    dtype = "float16" if values["half"] else None
    if folder := values["to_folder"]:
        if Path(folder, "config.json").exists():
            raise FileExistsError(f"{folder} already holds a model.")
        model.export(folder, values["repo_id"], dtype)
        return Report({"folder": folder})
    commit = model.push_to_hub(values["repo_id"], private=values["private"], dtype=dtype)
    return Report({"url": str(commit.repo_url), "commit": commit.oid})
