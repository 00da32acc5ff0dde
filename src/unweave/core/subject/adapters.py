"""PEFT adapters, in and out. A subject's own is merged into a copy, so that the methods see plain matrices."""

from collections.abc import Mapping
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import SAFETENSORS_WEIGHTS_NAME, AuxiliaryTrainingWrapper
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from unweave.core.subject.frozen import UnsupportedSubjectError, frozen, sharing_weights

# What peft and transformers note on a model that has an adapter.
_TRACES = ("peft_config", "_hf_peft_config_loaded")


def with_adapter_merged(model: nn.Module) -> nn.Module:
    """A model without an adapter as it is. Of any other, a copy that shares every weight that is not adapted."""
    if isinstance(model, PeftModel):
        if model.active_peft_config.is_prompt_learning or model.active_peft_config.is_adaption_prompt:
            raise UnsupportedSubjectError(model, "its adapter adds virtual tokens, and can't be merged into weights")
        model = model.get_base_model()
    if not any(isinstance(module, BaseTunerLayer) for module in model.modules()):
        return model
    if getattr(model, "is_quantized", False):
        raise UnsupportedSubjectError(model, "its adapter can't be merged into quantised weights. Merge it first")
    copy = sharing_weights(model, frozen)
    try:
        _merge_children(copy)
    except (NotImplementedError, ValueError) as error:
        raise UnsupportedSubjectError(model, f"its adapter can't be merged into its weights ({error})") from error
    for name in _TRACES:
        vars(copy).pop(name, None)
    return copy


@torch.no_grad()
def _merge_children(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if isinstance(child, BaseTunerLayer):
            setattr(parent, name, _merged(child))
        elif isinstance(child, AuxiliaryTrainingWrapper):  # a module or some tokens that were trained whole
            _unshare(child)
            kept = child.original_module if child.disable_adapters else None
            setattr(parent, name, kept or child.unload_and_optionally_merge_module(True, True, None))
        else:
            _merge_children(child)


def _merged(layer: BaseTunerLayer) -> nn.Module:
    base = layer.get_base_layer()
    _unshare(base)
    while isinstance(layer, BaseTunerLayer):  # adapters of fused experts wrap each other
        if layer.disable_adapters and layer.merged:
            layer.unmerge()
        elif not layer.disable_adapters and not layer.merged:
            layer.merge(safe_merge=True)
        layer = layer.base_layer
    return base


def _unshare(module: nn.Module) -> None:
    """Merging writes in place, and the weight may be the user's, or tied to another."""
    for part in module.modules():
        for name, weight in part.named_parameters(recurse=False):
            setattr(part, name, nn.Parameter(weight.detach().clone(), requires_grad=False))


def write_lora(
    folder: Path, net: nn.Module, pairs: Mapping[str, tuple[Tensor, Tensor]], alpha: float, base: str
) -> None:
    """Save each layer's (A, B), all of one rank, as an adapter that adds (alpha / rank)·BA to its weight."""
    if (folder / "config.json").exists():  # transformers would take the folder for the adapter's
        raise FileExistsError(f"{folder} holds a model. An adapter needs a folder of its own.")
    tensors = {}
    for name, (A, B) in pairs.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = A.detach().contiguous()
        tensors[f"base_model.model.{name}.lora_B.weight"] = B.detach().contiguous()
    config = LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=base or None,
        r=len(A),
        lora_alpha=alpha,
        target_modules=list(pairs),
        fan_in_fan_out=all(isinstance(net.get_submodule(name), Conv1D) for name in pairs),
    )
    config.save_pretrained(str(folder))
    save_file(tensors, folder / SAFETENSORS_WEIGHTS_NAME, metadata={"format": "pt"})
