"""A subject's PEFT adapter is part of it. It is merged into a copy, so that the methods see plain matrices."""

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch import nn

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
