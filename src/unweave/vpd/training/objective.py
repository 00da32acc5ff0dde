"""One batch's losses: from the batch to importances, then masks, then losses."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.vpd.adversary import PGD_STEP_SIZE, PGD_STEPS, PersistentAdversary, pgd
from unweave.vpd.evaluation.metrics import mean_over
from unweave.vpd.masks import GatedBatch, Sources, count_active, random_subsets
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training import losses
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.exactness import has_room

LOSSES = ("delta", "stochastic", "layerwise", "subset", "adversarial", "size", "importance", "frequency")
ADVERSARY_BETA2 = 0.99
RELATIVE_DELTA_WEIGHT = 1e4  # by default, for matrices with too few subcomponents to be kept exact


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
    """Holds what outlives a batch: the schedules, the persistent adversary, and the size loss's Fisher matrices."""

    def __init__(self, model: VPDDecomposition, args: VPDTrainingArguments, tokens: int, fishers: list[Tensor]) -> None:
        self.model, self.args, self.fishers = model, args, fishers
        self.source_tokens = tokens if args.adversary_scope == "token" else 1
        self.weights: dict[str, Any] = {name: weight for name in LOSSES if (weight := getattr(args, f"{name}_weight"))}
        if args.delta_weight is None and len(exact_matrices(model, args)) < len(model.sizes):
            self.weights["relative_delta"] = RELATIVE_DELTA_WEIGHT
        # Schedules are tensors, so that a traced step sees them change.
        self.p, self.adversary_lr = (torch.zeros((), device=model.subject.device) for _ in range(2))

        # Of a step's rows, persistent sources mask the first. The last have m = g, and those between random masks.
        self.is_persistent = bool(args.adversarial_weight) and args.adversary == "persistent"
        self.rows = args.per_device_train_batch_size * args.gradient_accumulation_steps
        self.attacked_rows = math.ceil(args.adversary_share * self.rows)
        self.gated_rows = min(round(args.gated_share * self.rows), self.rows - self.attacked_rows)

    @functools.cached_property
    def adversary(self) -> PersistentAdversary:
        args = self.args
        start = Sources.uniform(self.model, self.rows, self.source_tokens)
        shared = int(args.shared_share * args.adversary_share * self.rows)
        betas = args.adversary_beta1, ADVERSARY_BETA2
        return PersistentAdversary(start, betas, shared, args.per_device_train_batch_size)

    def start_step(self, step: int) -> None:
        args = self.args
        self.p.fill_(args.p_start + (args.p_end - args.p_start) * step / args.max_steps)
        warmup = max(1, args.adversary_warmup * args.max_steps)
        self.adversary_lr.fill_(args.adversary_lr * min(1, (step + 1) / warmup))
        if self.is_persistent:
            self.adversary.redraw(self.model, self.attacked_rows, self.gated_rows)

    def __call__(self, input_ids: Tensor, part: int) -> tuple[dict[str, Tensor], Float[Tensor, " total"]]:
        """The losses that are one batch's own, figures to steer by, and the usage s of the minimality losses."""
        model, args = self.model, self.args
        options = args.leaky_masks, args.token_clip, args.kl_knee, args.head_samples
        batch = GatedBatch(model, input_ids, masks_delta(model, args), *options)
        scalars = self._weight_losses() | self._masked_losses(batch, part)
        if "size" in self.weights:
            writes = [U for _, U in batch.factors.values()]
            scalars["size"] = losses.size_loss(batch.activations, batch.g, writes, self.fishers)
        if args.steers_by_budget and "gated_kl" not in scalars:
            with torch.no_grad():
                scalars["gated_kl"] = batch.token_kl(model.split(batch.g), {}).mean()
        return scalars | {"l0": count_active(batch.g.detach())}, losses.usage(batch.z, self.p)

    def after_backward(self) -> None:
        """The persistent adversary's last ascent rides on the main backward pass."""
        if self.is_persistent:
            self.adversary.ascend(self.adversary_lr, self.args.adversarial_weight)

    @torch.no_grad()
    def attacked_kl(self, batches: Sequence[Tensor]) -> Float[Tensor, ""]:
        """The KL under a fresh attack, like that of the evaluation, on some batches of token ids."""
        use_delta = masks_delta(self.model, self.args)
        gated = [GatedBatch(self.model, ids, use_delta, head_samples=self.args.head_samples) for ids in batches]
        sources = pgd(gated, Sources.uniform(self.model, 1, 1), PGD_STEPS, PGD_STEP_SIZE)
        return mean_over(gated, lambda batch: batch.kl(*batch.masks(sources)))

    def _weight_losses(self) -> dict[str, Tensor]:
        if "delta" in self.weights:
            return {"delta": losses.delta_loss(self.model.deltas().values())}
        if "relative_delta" in self.weights:
            return {"relative_delta": losses.relative_delta_loss(self.model.deltas(), self.model.weights())}
        return {}

    def _masked_losses(self, batch: GatedBatch, part: int) -> dict[str, Tensor]:
        model, (rows, length) = self.model, batch.input_ids.shape[:2]
        scalars: dict[str, Tensor] = {}
        if self.is_persistent:
            scalars |= self._against_persistent_sources(batch, part)
        elif "adversarial" in self.weights:
            start = Sources.uniform(model, rows, self.source_tokens)
            sources = pgd([batch], start, self.args.adversary_steps, self.adversary_lr)
            scalars["adversarial"] = batch.kl(*batch.masks(sources))
        if "stochastic" in self.weights:
            scalars["stochastic"] = losses.stochastic_loss(batch, Sources.uniform(model, rows, length))
        if "layerwise" in self.weights:
            scalars["layerwise"] = losses.layerwise_loss(batch, Sources.uniform(model, rows, length))
        if "subset" in self.weights:
            sources, subset = Sources.uniform(model, rows, length), random_subsets(model, rows, length)
            scalars["subset"] = losses.stochastic_loss(batch, sources, subset)
        return scalars

    def _against_persistent_sources(self, batch: GatedBatch, part: int) -> dict[str, Tensor]:
        self.adversary.search(batch, part, self.args.adversary_steps, self.adversary_lr)
        kl = batch.token_kl(*batch.masks(self.adversary.parts[part]))
        scalars = {"adversarial": batch.softened(kl).mean()}
        if self.gated_rows:  # weighted so that the mean over the step's batches is that over its rows with m = g
            first = max(0, self.rows - self.gated_rows - part * len(batch))
            scalars["gated_kl"] = kl[first:].detach().mean(1).sum() * len(self.adversary.parts) / self.gated_rows
        return scalars
