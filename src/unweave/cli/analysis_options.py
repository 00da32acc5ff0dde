"""What the commands that analyse a decomposition share."""

import math
from pathlib import Path
from typing import Any

from unweave.cli import training
from unweave.cli.options import Parser, new_file
from unweave.cli.training import trained_arguments
from unweave.core.checkpoint.storage import read_json
from unweave.core.data.corpus import Corpus
from unweave.core.reading.arguments import DataArguments
from unweave.vpd.analysis.drivers import Components, Search
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.trainer import VPDTrainer


def add_analysis_options(parser: Parser, output: str, data: bool = True) -> None:
    parser.positional("checkpoint", "A decomposition's folder or Hub id.")
    parser.add_argument("--output_dir", help=output)
    parser.add_argument("--overwrite", action="store_true", help="Replace files of those names.")
    parser.add_fields("subject", training.SubjectOptions)
    if data:
        parser.add_fields("data (by default, what it was trained on)", DataArguments)


def output_files(values: dict[str, Any], *names: str) -> list[Path]:
    folder = values["output_dir"]
    return [new_file(Path(folder, name), values["overwrite"]) for name in names] if folder else []


def corpus_and_rows(model: VPDDecomposition, values: dict[str, Any]) -> tuple[Any, int]:
    """The corpus, and the number of its rows that make `tokens`."""
    if values["tokens"] < 1:
        raise ValueError(f"--tokens must be at least 1, not {values['tokens']}.")
    corpus = VPDTrainer.make_corpus(model, trained_arguments(model, values))
    if isinstance(corpus, Corpus):
        print(corpus.describe())
    rows = math.ceil(values["tokens"] / corpus.length)
    return corpus.limited_to(rows), rows


def add_components_option(parser: Parser) -> None:
    parser.add_argument("--components", metavar="FILE.json", help="From `unweave vpd cluster`: work with its groups.")


def read_components(values: dict[str, Any]) -> Components | None:
    if not (file := values["components"]):
        return None
    if not isinstance(components := read_json(file).get("components"), list):
        raise ValueError(f"{file} holds no components. `unweave vpd cluster --output_dir` writes such a file.")
    return components


def add_search_options(parser: Parser) -> None:
    parser.add_argument("--count", type=int, default=Search.count, help=f"The most parts to remove. [{Search.count}]")
    parser.add_argument(
        "--most_kl",
        type=float,
        default=Search.most_kl,
        help=f"The KL that one may cost on other text. [{Search.most_kl}]",
    )
    parser.add_argument("--tokens", type=int, default=1024, help="Held-out tokens of that other text. [1024]")
    parser.add_argument("--seed", type=int, default=0, help="Decides the control. [0]")
    add_components_option(parser)


def search_options(model: VPDDecomposition, values: dict[str, Any]) -> dict[str, Any]:
    corpus, rows = corpus_and_rows(model, values)
    options = {name: values[name] for name in ("count", "most_kl", "seed")}
    return options | {"components": read_components(values), "windows": corpus.held_out(max(2, rows))}
