"""The commands that look into a decomposition."""

import itertools
import json

from unweave.cli import training
from unweave.cli.analysis_options import (
    add_analysis_options,
    add_components_option,
    add_search_options,
    corpus_and_rows,
    output_files,
    read_components,
    search_options,
)
from unweave.cli.commands.pcd import add_question_options, conversation_of
from unweave.cli.options import Parser
from unweave.cli.report import Report
from unweave.core.reading.grids import column_key
from unweave.core.reading.sources import Reading, load_splits
from unweave.core.tables import visible
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.trace import trace as run_trace
from unweave.vpd.analysis import clustering
from unweave.vpd.analysis.attention import analyse_attention
from unweave.vpd.analysis.attention_plots import draw_attention
from unweave.vpd.analysis.behaviours import explain_behaviour
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.attribution import SPARSITY, STEPS, attribution_graph
from unweave.vpd.modeling import VPDDecomposition

CASE_COLUMNS = ("prompt", "token", "against")


def graph(parser: Parser) -> Report:
    add_analysis_options(parser, "Where to write graph.json and graph.svg.", data=False)
    parser.positional("prompt", "Plain text.")
    parser.add_argument("--token", help="The prediction to explain, such as ' her'. Default: the likeliest.")
    parser.add_argument("--against", help="Explain its lead over this token, such as ' his'.")
    parser.add_argument("--sparsity", type=float, default=SPARSITY, help=f"More gives a smaller graph. [{SPARSITY}]")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"Pruning steps. [{STEPS}]")
    parser.add_argument("--edges_per_node", type=int, default=8, help="The strongest edges to keep. [8]")
    parser.add_argument("--seed", type=int, default=0, help="Decides the random masks. [0]")
    add_components_option(parser)
    values = parser.values()
    files, components = output_files(values, "graph.json", "graph.svg"), read_components(values)
    names = ("prompt", "token", "against", "sparsity", "steps", "edges_per_node", "seed")
    model = training.load(VPDDecomposition, values)
    result = attribution_graph(model, components=components, **{name: values[name] for name in names})
    report = Report.of(result, validity=result.validity)
    for file, text in zip(files, (json.dumps(report.data), graph_svg(result)), strict=False):
        file.write_text(text, encoding="utf-8")
    return report


def attention(parser: Parser) -> Report:
    add_analysis_options(parser, "Where to write attention.json and attention.png.")
    parser.add_argument("--layer", type=int, required=True, help="The block, from 0.")
    parser.add_argument("--prompt", help="Plain text. Left out: held-out rows.")
    parser.add_argument("--tokens", type=int, default=1024, help="Tokens in those rows. [1024]")
    parser.add_argument("--top", type=int, default=4, help="Pairs and carriers for each head. [4]")
    values = parser.values()
    files, model = output_files(values, "attention.json", "attention.png"), training.load(VPDDecomposition, values)
    if (text := values["prompt"]) is None:
        corpus, rows = corpus_and_rows(model, values)
        text = corpus.held_out(rows)
    result = analyse_attention(model, values["layer"], text, values["top"])
    report = Report.of(result, **model.validity)
    if files:
        files[0].write_text(json.dumps(report.data), encoding="utf-8")
        draw_attention(result, files[1])
    return report


def behaviour(parser: Parser) -> Report:
    add_analysis_options(parser, "Where to write behaviour.json.")
    parser.positional("prompts", "Plain texts. Half are held out.", nargs="*")
    parser.add_argument("--token", help="What should follow them, such as ' her'.")
    parser.add_argument("--against", help="What should not, such as ' his'. Default: all other tokens.")
    parser.add_argument("--cases", metavar="FILE", help=f"A table of more, with the columns {', '.join(CASE_COLUMNS)}.")
    add_search_options(parser)
    values = parser.values()
    rows = [values | {"prompt": prompt} for prompt in values["prompts"]]
    if values["cases"]:
        splits = load_splits(
            values["cases"], Reading(streaming=False, encoding=values.get("encoding"), columns=CASE_COLUMNS)
        )
        for table in itertools.chain(*splits.tables.values()):
            rows += [values | {column_key(name): cell for name, cell in row.items() if cell} for row in table]
    if not rows or not all(row.get("prompt") and row["token"] for row in rows):
        raise ValueError("Give PROMPTS and --token, or --cases with a prompt and a token in each row.")
    files, model = output_files(values, "behaviour.json"), training.load(VPDDecomposition, values)
    cases = [[row[name] for name in CASE_COLUMNS] for row in rows]
    report = Report.of(explain_behaviour(model, cases, **search_options(model, values)), **model.validity)
    for file in files:
        file.write_text(json.dumps(report.data), encoding="utf-8")
    return report


def trace(parser: Parser) -> Report:
    parser.positional("pcd", "A PCD's folder or Hub id.")
    add_analysis_options(parser, "Where to write trace.json.")
    add_question_options(parser)
    parser.add_argument("--concept", type=int, metavar="ID", help="Trace this concept, not the answer.")
    add_search_options(parser)
    values = parser.values()
    files, messages = output_files(values, "trace.json"), conversation_of(values)
    pcd, vpd = training.load(PCD, values | {"checkpoint": values["pcd"]}), training.load(VPDDecomposition, values)
    asked = {name: values[name] for name in ("question", "choices", "concept", "span")}
    report = Report.of(run_trace(pcd, vpd, messages, **asked, **search_options(vpd, values)), **vpd.validity)
    for file in files:
        file.write_text(json.dumps(report.data), encoding="utf-8")
    return report


def cluster(parser: Parser) -> Report:
    add_analysis_options(parser, "Where to write components.json.")
    parser.add_argument("--alpha", type=float, default=clustering.ALPHA, help="Bits for each member. More merges less.")
    parser.add_argument("--threshold", type=float, default=clustering.THRESHOLD, help="The least g that counts.")
    parser.add_argument("--tokens", type=int, default=65_536, help="Tokens to read. [65536]")
    values = parser.values()
    files, model = output_files(values, "components.json"), training.load(VPDDecomposition, values)
    corpus, rows = corpus_and_rows(model, values)
    size = min(rows, max(1, 1024 // corpus.length))
    result = clustering.cluster(
        model, itertools.islice(corpus.batches(size, 0), rows // size), values["alpha"], values["threshold"]
    )
    for file in files:
        file.write_text(json.dumps(result), encoding="utf-8")
    largest = {}
    for number, group in enumerate(result["components"][:10]):
        members = group["members"]
        sizes = {"members": len(members), "matrices": len({name for name, _ in members}), "rate": group["rate"]}
        first = {"first": "{} #{}".format(*members[0]), "label": visible(model.label(*members[0]) or "")}
        largest[str(number)] = sizes | first
    return Report(result, Report.table(result | {"components": largest}))
