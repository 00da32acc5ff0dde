"""One batch's losses: from the batch to importances, then masks, then losses."""

import math
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.vpd.adversary import PersistentAdversary, pgd
from unweave.vpd.evaluation.metrics import PGD_STEP_SIZE, PGD_STEPS
from unweave.vpd.masks import GatedBatch, Sources, count_active, random_subsets
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training import losses
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.exactness import has_room

LOSSES = ("delta", "stochastic", "layerwise", "subset", "adversarial", "size", "importance", "frequency")
RELATIVE_DELTA_WEIGHT = 1e4  # by default, for matrices with too few subcomponents to be kept exact
ATTACK_EVERY = 50  # steps between the fresh attacks that `attack_budget` steers by


def exact_matrices(model: VPDDecomposition, args: VPDTrainingArguments) -> list[str]:
    return [name for name, part in model.components.items() if args.delta_weight is None and has_room(part)]


def masks_delta(model: VPDDecomposition, args: VPDTrainingArguments) -> bool:
    """Where every Δ is kept at 0, there is none to mask."""
    return args.use_delta and len(exact_matrices(model, args)) < len(model.sizes)


def with_repeats(input_ids: Int[Tensor, "batch seq"], header: int, share: float) -> Int[Tensor, "batch seq"]:
    """In `share` of the rows, the opening quarter to five eighths repeats to the end. A row's own tokens decide."""
    length = input_ids.shape[1] - header
    if not share or input_ids.is_floating_point() or length < 8:
        return input_ids
    text = input_ids[:, header:]
    lot = text.sum(1, keepdim=True)
    period = torch.where(lot % 101 < 101 * share, length // 4 + lot % (3 * length // 8), length)
    return torch.cat([input_ids[:, :header], text.gather(1, torch.arange(length, device=text.device) % period)], 1)


class Objective:
    """Holds what outlives a batch: the persistent adversary, and the Fisher matrices of the size loss."""

    def __init__(self, model: VPDDecomposition, args: VPDTrainingArguments, tokens: int, fishers: list[Tensor]) -> None:
        self.model, self.args, self.fishers = model, args, fishers
        self.source_tokens = tokens if args.adversary_scope == "token" else 1
        self.adversary: PersistentAdversary | None = None
        self.weights: dict[str, Any] = {name: weight for name in LOSSES if (weight := getattr(args, f"{name}_weight"))}
        if args.delta_weight is None and len(exact_matrices(model, args)) < len(model.sizes):
            self.weights["relative_delta"] = RELATIVE_DELTA_WEIGHT

    def __call__(self, input_ids: Tensor, step: int) -> tuple[dict[str, Tensor], Float[Tensor, " total"]]:
        """The losses that are one batch's own, figures to steer by, and the usage s of the minimality losses."""
        model, args = self.model, self.args
        options = args.leaky_masks, args.token_clip, args.kl_knee, args.head_samples
        batch = GatedBatch(model, input_ids, masks_delta(model, args), *options)
        scalars = self._weight_losses() | self._masked_losses(batch, step)
        if "size" in self.weights:
            writes = [U for _, U in batch.factors.values()]
            scalars["size"] = losses.size_loss(batch.activations, batch.g, writes, self.fishers)
        if args.steers_by_budget:
            scalars |= self._damage(batch, step, measured="gated_kl" in scalars)
        return scalars | {"l0": count_active(batch.g.detach())}, self.usage(batch.z, step)

    def usage(self, z: Tensor, step: int) -> Float[Tensor, " total"]:
        args = self.args
        p = args.p_start + (args.p_end - args.p_start) * step / args.max_steps
        return losses.usage(z, torch.full((), p, device=z.device))

    def _weight_losses(self) -> dict[str, Tensor]:
        if "delta" in self.weights:
            return {"delta": losses.delta_loss(self.model.deltas().values())}
        if "relative_delta" in self.weights:
            return {"relative_delta": losses.relative_delta_loss(self.model.deltas(), self.model.weights())}
        return {}

    def _masked_losses(self, batch: GatedBatch, step: int) -> dict[str, Tensor]:
        model, (rows, length) = self.model, batch.input_ids.shape[:2]
        scalars = self._adversarial(batch, step) if "adversarial" in self.weights else {}
        if "stochastic" in self.weights:
            scalars["stochastic"] = losses.stochastic_loss(batch, Sources.uniform(model, rows, length))
        if "layerwise" in self.weights:
            scalars["layerwise"] = losses.layerwise_loss(batch, Sources.uniform(model, rows, length))
        if "subset" in self.weights:
            sources, subset = Sources.uniform(model, rows, length), random_subsets(model, rows, length)
            scalars["subset"] = losses.stochastic_loss(batch, sources, subset)
        return scalars

    def _damage(self, batch: GatedBatch, step: int, measured: bool) -> dict[str, Tensor]:
        """The KL with m = g, unless some rows of the adversarial pass gave it, and now and then under attack."""
        probe, figures = batch.detached(), {}
        probe.knee = probe.token_clip = 0.0
        with torch.no_grad():
            if not measured:
                figures["gated_kl"] = probe.kl(self.model.split(probe.g), {})
            if self.args.attack_budget and probe.head.loss_name == "kl" and (step + 1) % ATTACK_EVERY == 0:
                sources = pgd([probe], Sources.uniform(self.model, 1, 1), PGD_STEPS, PGD_STEP_SIZE)
                figures["attacked_kl"] = probe.kl(*probe.masks(sources))
        return figures

    # The adversary.

    def _adversarial(self, batch: GatedBatch, step: int) -> dict[str, Tensor]:
        """Persistent sources mask the first rows. The last have m = g, and those between get random masks."""
        args = self.args
        if args.adversary == "pgd":
            sources = pgd([batch], self._fresh_sources(), args.adversary_steps, self._adversary_lr(step))
            return {"adversarial": batch.kl(*batch.masks(sources))}
        attacked = math.ceil(args.adversary_share * len(batch))
        gated = min(round(args.gated_share * len(batch)), len(batch) - attacked)
        self.persistent().redraw(self.model, attacked, gated)
        self.persistent().search(batch, args.adversary_steps, self._adversary_lr(step))
        kl = batch.token_kl(*batch.masks(self.persistent().sources))
        return {"adversarial": batch.softened(kl).mean()} | ({"gated_kl": kl[-gated:].detach().mean()} if gated else {})

    def persistent(self) -> PersistentAdversary:
        if self.adversary is None:
            betas = self.args.adversary_beta1, self.args.adversary_beta2
            rows = self.args.adversary_share * self.args.per_device_train_batch_size
            self.adversary = PersistentAdversary(self._fresh_sources(), betas, int(self.args.shared_share * rows))
        return self.adversary

    def after_backward(self, step: int) -> None:
        """The persistent adversary's last ascent rides on the main backward pass."""
        if self.adversary:
            scale = self.args.adversarial_weight / self.args.gradient_accumulation_steps
            self.adversary.ascend(self._adversary_lr(step), scale)

    def _fresh_sources(self) -> Sources:
        return Sources.uniform(self.model, self.args.per_device_train_batch_size, self.source_tokens)

    def _adversary_lr(self, step: int) -> float:
        warmup = self.args.adversary_warmup * self.args.max_steps
        return self.args.adversary_lr * min(1, (step + 1) / max(1, warmup))
