"""`unweave quickstart`: both methods, end to end, in a few minutes on a laptop."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import torch

from unweave.cli import training
from unweave.cli.checkpoints import shipped
from unweave.cli.options import Parser
from unweave.cli.pcd import describe
from unweave.cli.report import Report
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.training.trainer import PCDTrainer
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.trainer import VPDTrainer

TEXT = "The patients were treated with the new drug for six weeks, and"
MESSAGE, QUESTION = "Can you help me fix my bicycle?", "What is the topic?"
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
        result = PCD.from_pretrained(folders[0]).explain(MESSAGE, QUESTION)
        data["answer"] = result.answer
        asked = f"The shipped PCD reads the concepts of {MESSAGE!r}, and is asked: {QUESTION}"
        parts += [asked, describe(dataclasses.replace(result, concepts=[]))]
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
