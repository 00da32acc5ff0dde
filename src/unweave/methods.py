"""Telling the two methods' checkpoints apart."""

from typing import Any, NamedTuple

from unweave.core.checkpoint.storage import saved_config
from unweave.pcd.modeling import PCDForConditionalExplanation
from unweave.pcd.training.trainer import PCDTrainer
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.trainer import VPDTrainer


class Method(NamedTuple):
    model: Any
    trainer: Any


METHODS = {
    "unweave_pcd": Method(PCDForConditionalExplanation, PCDTrainer),
    "unweave_vpd": Method(VPDDecomposition, VPDTrainer),
}


def method_of(checkpoint: str) -> Method:
    if (kind := saved_config(checkpoint).get("model_type")) not in METHODS:
        raise ValueError(f"{checkpoint} holds no unweave checkpoint" + (f", but a {kind} model." if kind else "."))
    return METHODS[kind]
