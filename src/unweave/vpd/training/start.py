"""What happens to a decomposition before its first step."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm

from unweave.vpd.layers.gates import GuidedGate, SizeGate
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.geometry import geometries
from unweave.vpd.training.local_fit import fit_locally
from unweave.vpd.training.losses import delta_loss

FIRST_THRESHOLD = 0.04  # a size, in √nats. Calibration moves it


def needs_geometry(model: VPDDecomposition, args: VPDTrainingArguments) -> bool:
    return model.config.init == "local" or isinstance(model.gate, GuidedGate) or args.size_weight > 0


def start_decomposition(
    model: VPDDecomposition, args: VPDTrainingArguments, batches: Sequence[Tensor], is_new: bool, resuming: bool
) -> list[Tensor]:
    """Fit a new decomposition to the text, and return the Fisher matrices if the size loss will need them."""
    keeps_fishers = args.size_weight > 0 and args.max_steps > 0
    fishers = []
    if keeps_fishers or (is_new and needs_geometry(model, args)):
        weights, sizes, means, variances = model.weights(), [], [], []
        measured = geometries(model, [batch.to(model.subject.device) for batch in batches])
        for name, geometry in tqdm(measured, "Local fit", len(weights), leave=False, disable=args.disable_tqdm):
            if is_new and model.config.init == "local":
                sizes.append(fit_locally(model.components[name], weights[name], geometry))
            means.append(geometry.mean)
            variances.append(geometry.moment.diagonal() - geometry.mean.square())
            fishers += [geometry.fisher] if keeps_fishers else []
        if sizes and isinstance(model.gate, SizeGate | GuidedGate):
            model.gate.turn_on_above([size / FIRST_THRESHOLD for size in sizes])
        if is_new and isinstance(model.gate, GuidedGate):
            model.gate.standardize(means, variances)
    if args.delta_warmup_steps and not resuming:
        _warm_up_delta(model, args)
    return fishers


def _warm_up_delta(model: VPDDecomposition, args: VPDTrainingArguments) -> None:
    optimizer = torch.optim.AdamW(model.factor_parameters(), args.delta_warmup_lr, weight_decay=0, fused=True)
    for _ in range(args.delta_warmup_steps):
        delta_loss(model.deltas().values()).backward()
        optimizer.step()
        optimizer.zero_grad()
