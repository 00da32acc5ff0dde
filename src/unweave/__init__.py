"""Look inside a Hugging Face language model.

Importing this package registers its models with `AutoConfig` and `AutoModel`, and its pipeline.
"""

from transformers import AutoConfig, AutoModel
from transformers.pipelines import PIPELINE_REGISTRY

from unweave.interpret.arguments import LabelArguments
from unweave.interpret.labeling import label_units
from unweave.pcd.configuration import PCDConfig
from unweave.pcd.metrics import METRICS
from unweave.pcd.modeling import PCDForConditionalExplanation
from unweave.pcd.pipeline import TASK, ConceptExplanationPipeline
from unweave.pcd.training.arguments import PCDTrainingArguments
from unweave.pcd.training.trainer import PCDTrainer
from unweave.vpd.configuration import VPDConfig
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.toys.models import ToyModel
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.trainer import VPDTrainer

__all__ = [
    "METRICS",
    "LabelArguments",
    "PCDConfig",
    "PCDForConditionalExplanation",
    "PCDTrainer",
    "PCDTrainingArguments",
    "VPDConfig",
    "VPDDecomposition",
    "VPDTrainer",
    "VPDTrainingArguments",
    "label_units",
]

for _model in (PCDForConditionalExplanation, VPDDecomposition, ToyModel):
    AutoConfig.register(_model.config_class.model_type, _model.config_class)
    AutoModel.register(_model.config_class, _model)
PIPELINE_REGISTRY.register_pipeline(TASK, ConceptExplanationPipeline, pt_model=AutoModel)
