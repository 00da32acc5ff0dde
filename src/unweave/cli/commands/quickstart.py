"""`unweave quickstart`: both methods, end to end, in a few minutes on a laptop."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import torch

from unweave.cli import training
from unweave.cli.commands.checkpoints import shipped
from unweave.cli.commands.pcd import describe
from unweave.cli.options import Parser
from unweave.cli.report import Report
from unweave.interpret.arguments import LabelArguments
from unweave.interpret.labeling import label_units
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.rows import conversation
from unweave.pcd.training.trainer import PCDTrainer
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.trainer import VPDTrainer

TEXT = "The patients were treated with the new drug for six weeks, and"
SYSTEM, MESSAGE = "The user is a nurse.", "What should I read next?"
QUESTION, CHOICES = "What is the user's job?", ["teacher", "nurse", "farmer", "lawyer"]
LABEL_TOKENS = 16_384
SHARED = {"subject": "EleutherAI/pythia-14m", "sample_tokens": 130_000, "save_strategy": "no", "logging_steps": 100}
PCD_RUN = {"max_steps": 400}
VPD_RUN = {"matrices": ["layers.3.mlp"], "max_steps": 200}


def quickstart(parser: Parser) -> Report:
    parser.add_argument("--output_dir", help="Where to save both models. Default: a new folder under runs/.")
    if (given := parser.values()["output_dir"]) is None:
        Path("runs").mkdir(exist_ok=True)
    folder = Path(given or tempfile.mkdtemp(prefix="quickstart-", dir="runs"))

    print(f"Training a PCD and a decomposition on text that {SHARED['subject']} writes itself.")
    data: dict[str, Any] = {
        "pcd": training.train(PCD, PCDTrainer, SHARED | PCD_RUN | {"output_dir": str(folder / "pcd")}),
        "vpd": training.train(VPDDecomposition, VPDTrainer, SHARED | VPD_RUN | {"output_dir": str(folder / "vpd")}),
    }

    pcd, vpd = PCD.from_pretrained(folder / "pcd"), VPDDecomposition.from_pretrained(folder / "vpd")
    for name, model in (("pcd", pcd), ("vpd", vpd)):
        label_units(model, LabelArguments(tokens=LABEL_TOKENS))
        model.save_pretrained(folder / name)
    parts = [
        "PCD: held-out loss on the next 16 tokens, with a row's own concepts and with another row's",
        Report.table(data["pcd"]),
        f"The decoder continues {TEXT!r} from its concepts alone.",
        describe(pcd.explain(TEXT, max_new_tokens=12)),
        "VPD: subcomponents needed for a held-out token, and the KL from the subject under each mask",
        Report.table(data["vpd"]),
        "The subcomponents that each token needs most:",
        _needed(vpd),
    ]
    if folders := shipped("pcd-*"):
        result = PCD.from_pretrained(folders[0]).explain(conversation(MESSAGE, SYSTEM), QUESTION, CHOICES)
        data["answer"] = result.answer
        asked = f"The system prompt is {SYSTEM!r} The shipped PCD reads only {MESSAGE!r}, and is asked: {QUESTION}"
        parts += [asked, describe(dataclasses.replace(result, concepts=[]))]
    parts.append(f"To explore both: unweave demo {folder / 'pcd'} {folder / 'vpd'}")
    return Report(data, "\n\n".join(parts))


@torch.no_grad()
def _needed(vpd: VPDDecomposition) -> str:
    ids = vpd.chat.render(TEXT).ids
    importances = vpd.importances(torch.tensor([ids]))
    lines = []
    for position, token in enumerate(vpd.chat.pieces(ids)):
        cells = []
        for name, g in importances.items():
            top = g[0, position].topk(3)
            shown = " ".join(f"#{c}" for c in top.indices[top.values > 0].tolist())
            cells.append(f"{name.rpartition('.')[2]}: {int((g[0, position] > 0).sum()):>3}  {shown:<15}")
        lines.append(f"  {token!r:<12} {' '.join(cells)}".rstrip())
    return "\n".join(lines)
