"""The commands that make a decomposition."""

from unweave.cli import training
from unweave.cli.options import Parser, new_file, pick
from unweave.cli.report import Report
from unweave.core.checkpoint.storage import saved_config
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
