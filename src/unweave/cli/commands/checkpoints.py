"""Commands that take a checkpoint of either method."""

from pathlib import Path

from unweave.app import space
from unweave.cli import training
from unweave.cli.options import Parser, new_file
from unweave.cli.report import Report
from unweave.cli.training import trained_arguments
from unweave.core.checkpoint.cards import CARD_NAME, is_users
from unweave.core.checkpoint.storage import saved_config
from unweave.core.data.corpus import Corpus
from unweave.core.data.sampling import SAMPLED
from unweave.core.reading.arguments import DataArguments
from unweave.core.reading.files import is_local
from unweave.methods import METHODS, method_of
from unweave.vpd.modeling import VPDDecomposition

UNKNOWN_OVERLAP = "This checkpoint has no record of its training text, so it may have seen this text."


def evaluate(parser: Parser) -> Report:
    parser.positional("checkpoint", "A folder or a Hub id.")
    parser.add_argument("--plot", metavar="FILE.png", help="Draw a decomposition's figures.")
    parser.add_argument("--overwrite", action="store_true", help="Replace that file.")
    parser.add_fields("subject", training.SubjectOptions)
    parser.add_fields("data (by default, the held-out part of what it was trained on)", DataArguments)
    for _, trainer in METHODS.values():
        parser.add_fields(trainer.__name__[:3], trainer.args_class, trainer.eval_settings)
    values = parser.values()
    model_class, trainer = method_of(values["checkpoint"])
    if model_class is VPDDecomposition:
        values.setdefault("dtype", "float32")
    elif values["plot"]:
        raise ValueError("--plot draws a decomposition's figures, and this is a PCD.")
    plot = values["plot"] and new_file(values["plot"], values["overwrite"])
    model = training.load(model_class, values)
    args = trained_arguments(model, values)
    corpus, notes = trainer.make_corpus(model, args), {}
    if isinstance(corpus, Corpus):
        print(corpus.describe(training=False))
        notes = {} if corpus.is_known_held_out else {"note": UNKNOWN_OVERLAP}
    metrics = trainer.held_out_metrics(model, args, corpus)
    if plot:
        model.draw_metrics(metrics, plot)
    return Report(metrics | {"dataset": args.eval_dataset or args.dataset or SAMPLED} | notes)


def push(parser: Parser) -> Report:
    parser.positional("checkpoint", "The folder to upload.")
    parser.positional("repo_id", "Where to, as user/name.")
    parser.add_argument("--private", action="store_true", default=None, help="Make a new repository private.")
    parser.add_argument("--to_folder", metavar="DIR", help="Write the upload to a new folder, and send nothing.")
    parser.add_argument("--half", action="store_true", help="Store the weights in float16.")
    parser.add_argument("--examples", action="store_true", help="Include the labels' excerpts of your corpus.")
    parser.add_argument(
        "--space", nargs="?", const=True, metavar="USER/NAME", help="Publish a demo too, by default under REPO_ID."
    )
    _add_hardware_option(parser)
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    checkpoint, repo_id, folder = values["checkpoint"], values["repo_id"], values["to_folder"]
    if folder and any(Path(folder).glob("*")):
        raise FileExistsError(f"{folder} is not empty.")
    model = method_of(checkpoint).model.from_pretrained(checkpoint, **training.loading_options(values))
    if values["space"]:
        space.check_publishable(model.config.subject_revision)
    card = Path(checkpoint, CARD_NAME)
    options = {"dtype": "float16" if values["half"] else None, "examples": values["examples"]}
    options["card"] = card if is_users(card) else None
    if folder:
        model.export(folder, repo_id, **options)
        if values["space"]:
            space.write_space(Path(folder, "space"), [repo_id])
        return Report({"folder": folder})
    commit = model.push_to_hub(repo_id, private=values["private"], **options)
    result = {"url": str(commit.repo_url), "commit": commit.oid}
    if values["space"]:
        space_id = repo_id if values["space"] is True else values["space"]
        result["space"] = space.push_space(space_id, [commit.repo_url.repo_id], values["private"], values["hardware"])
    return Report(result)


def _add_hardware_option(parser: Parser) -> None:
    parser.add_argument("--hardware", default=space.FREE_HARDWARE, help="Of a new Space. [ZeroGPU, which is free]")


def publish_space(parser: Parser) -> Report:
    parser.positional("space_id", "Where to, as user/name.")
    parser.positional("checkpoints", "Their Hub ids.", nargs="+")
    parser.add_argument("--private", action="store_true", default=None, help="Make a new Space private.")
    _add_hardware_option(parser)
    values = parser.values()
    for name in values["checkpoints"]:
        if is_local(name):
            raise ValueError(f"A Space loads its checkpoints from the Hub, and {name} is local. Push it first.")
        space.check_publishable(saved_config(name).get("subject_revision"))
    return Report(
        {"space": space.push_space(values["space_id"], values["checkpoints"], values["private"], values["hardware"])}
    )


def demo(parser: Parser) -> Report:
    parser.positional(
        "checkpoints", "Folders or Hub ids. Default: the shipped ones, or the last quickstart's.", nargs="*"
    )
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. [127.0.0.1]")
    parser.add_argument("--port", type=int, help="Default: the first free one from 7860.")
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    if not (names := values["checkpoints"] or shipped() or _last_quickstart()):
        raise ValueError("Name one or more checkpoints, or run `unweave quickstart` first.")
    models = {name: training.load(method_of(name).model, values | {"checkpoint": name}) for name in names}
    from unweave.app.demo import serve  # gradio takes seconds to import

    serve(models, values["host"], values["port"])
    return Report({"checkpoints": names}, "The demo has stopped.")


def shipped(pattern: str = "*") -> list[str]:
    """The checkpoints under hub_cards/: in the working folder, or in the clone that this package runs from."""
    for folder in (Path("hub_cards"), Path(__file__).parents[4] / "hub_cards"):
        if files := sorted(folder.glob(f"{pattern}/model.safetensors")):
            return [str(file.parent) for file in files]
    return []


def _last_quickstart() -> list[str]:
    runs = sorted(Path("runs").glob("quickstart-*/*/config.json"), key=lambda file: file.stat().st_mtime)
    return [str(file.parent) for file in sorted(runs[-1].parents[1].glob("*/config.json"))] if runs else []
