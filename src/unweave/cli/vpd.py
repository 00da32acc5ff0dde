"""`unweave vpd ...`"""

import dataclasses
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

from unweave.cli import training
from unweave.cli.checkpoints import trained_arguments
from unweave.cli.options import Parser, new_file, pick
from unweave.cli.report import Report
from unweave.core.checkpoint.storage import saved_config
from unweave.core.data.corpus import Corpus
from unweave.core.reading.arguments import DataArguments
from unweave.core.tables import visible
from unweave.vpd import editing
from unweave.vpd.analysis import clustering
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.analysis.graph import OUTPUT
from unweave.vpd.attribution import attribution_graph
from unweave.vpd.configuration import VPDConfig
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.toys import recovery
from unweave.vpd.toys.models import ToyConfig, train_toy
from unweave.vpd.training.trainer import VPDTrainer

LOCAL_FIT = {"gate": "size", "max_steps": 0}


def train(parser: Parser) -> Report:
    training.add_training_fields(parser, VPDDecomposition, VPDTrainer)
    return Report(training.train(VPDDecomposition, VPDTrainer, parser.values()))


def fit(parser: Parser) -> Report:
    parser.epilog = f"This is `unweave vpd train` with these defaults: {LOCAL_FIT}"
    training.add_training_fields(parser, VPDDecomposition, VPDTrainer)
    return Report(training.train(VPDDecomposition, VPDTrainer, LOCAL_FIT | parser.values()))


def toy(parser: Parser) -> Report:
    parser.epilog = "Each toy has its own defaults, which run.json records."
    parser.positional("name", f"One of: {', '.join(recovery.TOYS)}.", choices=recovery.TOYS, metavar="NAME")
    parser.add_fields("run", training.RunOptions, ["overwrite"])
    parser.add_fields("model", VPDConfig)
    parser.add_fields("training", VPDTrainer.args_class)
    given = parser.values()
    values = recovery.TOYS[given["name"]].settings | given
    folder = training.output_folder(values)
    if not (folder / "subject").is_dir() or saved_config(folder / "subject").get("model_type") != ToyConfig.model_type:
        for name in ("subject", "importances.png", "weights.png"):
            new_file(folder / name, values.get("overwrite", False))
    subject = train_toy(ToyConfig(**recovery.TOYS[given["name"]].subject), values["seed"])
    subject.save_pretrained(folder / "subject")
    metrics = training.train(VPDDecomposition, recovery.ToyTrainer, values | {"subject": str(folder / "subject")})
    model = VPDDecomposition.from_pretrained(folder)
    start = VPDDecomposition.from_subject(subject, **pick(values, VPDConfig))
    control = {
        f"{name}_untrained": value for name, value in recovery.toy_scores(start).items() if name in recovery.SCORES
    }
    recovery.draw_toy(model, folder)
    return Report(recovery.toy_scores(model) | control | metrics)


def _analysis(parser: Parser, output: str, data: bool = True) -> None:
    parser.positional("checkpoint", "A decomposition's folder or Hub id.")
    parser.add_argument("--output_dir", help=output)
    parser.add_argument("--overwrite", action="store_true", help="Replace files of those names.")
    parser.add_fields("subject", training.SubjectOptions)
    if data:
        parser.add_fields("data (by default, what it was trained on)", DataArguments)


def _outputs(values: dict[str, Any], *names: str) -> list[Path]:
    folder = values["output_dir"]
    return [new_file(Path(folder, name), values["overwrite"]) for name in names] if folder else []


def _corpus(model: VPDDecomposition, values: dict[str, Any]) -> tuple[Any, int]:
    """The corpus, and the number of its rows that make `tokens`."""
    if values["tokens"] < 1:
        raise ValueError(f"--tokens must be at least 1, not {values['tokens']}.")
    corpus = VPDTrainer.make_corpus(model, trained_arguments(model, values))
    if isinstance(corpus, Corpus):
        print(corpus.describe())
    rows = math.ceil(values["tokens"] / corpus.length)
    return corpus.limited_to(rows), rows


def graph(parser: Parser) -> Report:
    _analysis(parser, "Where to write graph.json and graph.svg.", data=False)
    parser.positional("prompt", "Plain text.")
    parser.add_argument("--token", help="The prediction to explain, such as ' her'. Default: the likeliest.")
    parser.add_argument("--sparsity", type=float, default=0.02, help="More gives a smaller graph. [0.02]")
    parser.add_argument("--steps", type=int, default=100, help="Pruning steps. [100]")
    parser.add_argument("--edges_per_node", type=int, default=8, help="The strongest edges to keep. [8]")
    parser.add_argument("--seed", type=int, default=0, help="Decides the random masks. [0]")
    values = parser.values()
    files = _outputs(values, "graph.json", "graph.svg")
    options = {name: values[name] for name in ("prompt", "token", "sparsity", "steps", "edges_per_node", "seed")}
    found = attribution_graph(training.load(VPDDecomposition, values), **options)
    data = dataclasses.asdict(found)
    for file, text in zip(files, (json.dumps(data), graph_svg(found)), strict=False):
        file.write_text(text, encoding="utf-8")

    summary = {"token": repr(found.token)} | {f"p_{name}": p for name, p in found.probabilities.items()}
    summary |= {"candidates": found.candidates, "kept": len(found.nodes) - len(found.tokens) - 1}
    summary["decomposition"] = found.validity
    direct = {
        f"{node.site} #{node.unit}": {"at": repr(found.tokens[node.position]), "edge": edge.weight}
        | {"label": visible(node.label or "")}
        for edge in found.edges
        if found.nodes[edge.target].site == OUTPUT
        for node in [found.nodes[edge.source]]
    }
    return Report(data, Report.table(summary | {"into the output": direct}))


def edit(parser: Parser) -> Report:
    _analysis(parser, "Where to save the edited subject, as a plain transformers model.")
    many: dict[str, Any] = {"nargs": "+", "default": [], "action": "extend"}
    parser.add_argument("--remove", metavar="MATRIX:ID", help="Such as layers.3.mlp.dense_4h_to_h:12.", **many)
    parser.add_argument("--scale", metavar="MATRIX:ID=FACTOR", help="Multiply a subcomponent.", **many)
    parser.add_argument("--redirect", metavar="MATRIX:ID=TOKEN", help="Make it promote a token.", **many)
    parser.add_argument("--strength", type=float, default=1.0, help="Of redirections. [1]")
    parser.add_argument("--tokens", type=int, default=16_384, help="Held-out tokens to measure on. [16384]")
    values = parser.values()
    wanted = [(kind, *_parse_edit(kind, text)) for kind in ("remove", "scale", "redirect") for text in values[kind]]
    if not wanted:
        raise ValueError("Give --remove, --scale or --redirect.")
    if (folder := values["output_dir"]) and any(Path(folder).glob("*")) and not values["overwrite"]:
        raise FileExistsError(f"{folder} is not empty. Choose another --output_dir, or add --overwrite.")
    model = training.load(VPDDecomposition, values)
    corpus, rows = _corpus(model, values)
    edits = [
        editing.redirect(model, matrix, unit, value, next(corpus.batches(rows, 0)), values["strength"])
        if kind == "redirect"
        else editing.scale(model, matrix, unit, float(value or 0))
        for kind, matrix, unit, value in wanted
    ]
    result: dict[str, Any] = model.validity | {"where": editing.edit_effects(model, edits, corpus.held_out(rows))}
    if folder:
        editing.export_edited(model, edits, folder, values["overwrite"])
        result["output_dir"] = folder
    return Report(result)


def _parse_edit(kind: str, text: str) -> tuple[str, int, str]:
    if not (match := re.fullmatch(r"([^:]+):(\d+)" + ("()" if kind == "remove" else "=(.+)"), text, re.DOTALL)):
        raise ValueError(f"--{kind} takes MATRIX:ID{'' if kind == 'remove' else '=VALUE'}, not {text!r}.")
    return match[1], int(match[2]), match[3]


def cluster(parser: Parser) -> Report:
    _analysis(parser, "Where to write components.json.")
    parser.add_argument("--alpha", type=float, default=clustering.ALPHA, help="Bits for each member. More merges less.")
    parser.add_argument("--threshold", type=float, default=clustering.THRESHOLD, help="The least g that counts.")
    parser.add_argument("--tokens", type=int, default=65_536, help="Tokens to read. [65536]")
    values = parser.values()
    files, model = _outputs(values, "components.json"), training.load(VPDDecomposition, values)
    corpus, rows = _corpus(model, values)
    size = min(rows, max(1, 1024 // corpus.length))
    found = clustering.cluster(
        model, itertools.islice(corpus.batches(size, 0), rows // size), values["alpha"], values["threshold"]
    )
    for file in files:
        file.write_text(json.dumps(found), encoding="utf-8")
    largest = {
        str(number): {"members": len(members), "matrices": len({name for name, _ in members}), "rate": group["rate"]}
        | {"first": "{} #{}".format(*members[0]), "label": visible(model.label(*members[0]) or "")}
        for number, group in enumerate(found["components"][:10])
        for members in [group["members"]]
    }
    return Report(found, Report.table(found | {"components": largest}))
