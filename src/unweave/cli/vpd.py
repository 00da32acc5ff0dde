"""`unweave vpd ...`"""

from unweave.cli import training
from unweave.cli.options import Parser
from unweave.cli.report import Report
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.trainer import VPDTrainer


def train(parser: Parser) -> Report:
    training.add_training_fields(parser, VPDDecomposition, VPDTrainer)
    return Report(training.train(VPDDecomposition, VPDTrainer, parser.values()))
