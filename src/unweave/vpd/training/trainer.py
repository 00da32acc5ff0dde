"""Training a decomposition."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import get_wsd_schedule

from unweave.core.data.corpus import Corpus
from unweave.core.fast.path import measuring
from unweave.core.fast.products import FastProducts
from unweave.core.memory import check_memory
from unweave.core.training.trainer import UnweaveTrainer
from unweave.vpd.evaluation.metrics import decomposition_metrics
from unweave.vpd.layers.vectors import VectorCorpus, VectorSubject
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training import losses
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.calibration import Calibration
from unweave.vpd.training.exactness import exact_factors
from unweave.vpd.training.muon import MuonAdamW
from unweave.vpd.training.objective import Objective, exact_matrices, with_repeats
from unweave.vpd.training.start import needs_geometry, start_decomposition
from unweave.vpd.training.steering import ByBudget, Steering, ToL0

STEERING_NAME = "sparsity.safetensors"
STEERED_BY = ("l0", "gated_kl")
ATTACK_EVERY = 25  # steps between the fresh attacks that `attack_budget` steers by
AIM = 0.8  # of the KL allowed. Calibration buys sparsity cheaply with what is left, and a lower KL dearly
FIT_BATCH_TOKENS = 512
DECAY_SHARE = 1 / 3
# What a step holds: for each token and subcomponent of a batch, for each persistent source, and for each parameter.
MASK_BYTES, SOURCE_BYTES, PARAMETER_BYTES = 45, 16, 16


class VPDTrainer(UnweaveTrainer):
    """Trains U, V and the gate so that whatever the gate calls unimportant can be ablated."""

    args_class = VPDTrainingArguments
    eval_settings = ("sequence_length", "use_delta", "eval_windows", "eval_pgd_steps", "per_device_eval_batch_size")
    unrecorded_settings = {
        **{"token_clip": 0.0, "kl_knee": 0.0, "adversary_share": 1.0, "frequency_tokens": 0, "target_l0": None},
        **{"kl_budget": None, "gated_share": 0.0, "repeat_share": 0.0, "size_weight": 0.0, "head_samples": 0},
        **{"relative_steps": False, "shared_share": 0.0},
    }
    compile_above = 2e9
    memory_advice = "or lower sequence_length, num_subcomponents or gate_width, or decompose fewer matrices"

    @staticmethod
    def make_corpus(
        model: VPDDecomposition, args: VPDTrainingArguments, train: Any = None, held_out: Any = None
    ) -> Corpus | VectorCorpus:
        if isinstance(model.subject, VectorSubject):
            return VectorCorpus(model.subject, args, train, held_out)
        return Corpus(model, args, args.sequence_length - len(model.header), model.header, train, held_out)

    @staticmethod
    def held_out_metrics(model: VPDDecomposition, args: VPDTrainingArguments, corpus: Corpus) -> dict[str, Any]:
        windows = corpus.held_out(args.eval_windows)
        with FastProducts():
            return decomposition_metrics(
                model, windows, args.per_device_eval_batch_size, args.use_delta, args.eval_pgd_steps
            )

    def work_per_token(self) -> int:
        """Only the arithmetic on masks is compiled."""
        return sum(self.model.sizes.values())

    # The start and the end.

    def start_windows(self) -> int:
        reads = needs_geometry(self.model, self.args) or self.args.kl_budget
        return math.ceil(self.args.fit_tokens / self.corpus.length) if reads else 0

    def step_bytes(self) -> int:
        """The local fit alone has no masks, sources or optimiser."""
        model, args = self.model, self.args
        if not args.max_steps:
            return 0
        masks = args.per_device_train_batch_size * self.corpus.length * sum(model.sizes.values())
        persists = bool(args.adversarial_weight) and (args.adversary, args.adversary_scope) == ("persistent", "token")
        sources = masks * args.gradient_accumulation_steps * persists
        parameters = sum(weight.numel() for weight in model.own_weights().values())
        return MASK_BYTES * masks + SOURCE_BYTES * sources + PARAMETER_BYTES * parameters

    def start_run(self, resuming: bool) -> None:
        model, args = self.model, self.args
        advice = f"Lower per_device_train_batch_size, {self.memory_advice}."
        check_memory(self.step_bytes(), "A step", advice, model.subject.device)

        is_new = not resuming and len(model.run.stages) == 1
        fishers = start_decomposition(model, args, self._fit_batches(), is_new, resuming)
        self._exact = exact_factors([model.components[name] for name in exact_matrices(model, args)], model.weights())
        if not args.max_steps:
            return
        if not resuming:
            self._restore()
        self.steering = self._start_steering(place_threshold=is_new and model.config.init == "local")
        self.objective = Objective(model, args, len(self.corpus.header) + self.corpus.length, fishers)
        self._step_usage = torch.zeros_like(model.gate.bias)
        self._step_figures: list[dict[str, Tensor]] = []

    def _fit_batches(self) -> list[Tensor]:
        """Every rank reads the same rows, so all agree without talking."""
        rows = math.ceil(min(FIT_BATCH_TOKENS, self.args.fit_tokens) / self.corpus.length)
        batches = itertools.islice(self.corpus.batches(rows, self.data_seed), math.ceil(self.start_windows() / rows))
        return [self._with_repeats(batch) for batch in batches]

    def _start_steering(self, place_threshold: bool) -> Steering | None:
        args, device, allowance = self.args, self.model.subject.device, 0.0
        if args.kl_budget:
            with self._calibration() as calibration:
                allowance = calibration.kl_allowance()
                threshold = calibration.for_kl() if place_threshold else 0.0
            self._raise_threshold(threshold)
        if args.target_l0:
            return ToL0(args.target_l0, args.max_steps, device)
        if not args.kl_budget:
            return None
        if self.model.subject.head.loss_name != "kl":  # a squared error is in the subject's own units
            return ByBudget(allowance, args.attack_budget, args.max_steps, device)
        # Matrices that matter little have a small KL, which the full weight of minimality would overwhelm.
        return ByBudget(AIM * allowance, args.attack_budget, args.max_steps, device, allowance / args.kl_budget)

    def finish_run(self) -> None:
        args = self.args
        if args.kl_budget:
            with self._calibration() as calibration:
                threshold = calibration.for_l0(args.target_l0) if args.target_l0 else calibration.for_budgets()
            if args.target_l0 and args.max_steps:  # a trained z piles up just below 0, where lifting it only adds L0
                threshold = max(0.0, threshold)
            self._raise_threshold(threshold)
            self.model.run = self.model.run.unmeasured()

    @contextlib.contextmanager
    def _calibration(self) -> Iterator[Calibration]:
        rows = math.ceil(self.args.calibration_tokens / self.corpus.length)
        windows = next(self.corpus.batches(rows, self.data_seed + 1)).to(self.model.subject.device)
        with torch.random.fork_rng(range(torch.accelerator.device_count())), torch.no_grad():
            torch.manual_seed(self.args.seed)
            with measuring(self.model.networks(), self.args.bf16), FastProducts():
                yield Calibration(self.model, windows, self.args)

    @torch.no_grad()
    def _raise_threshold(self, amount: float) -> None:
        bias = self.model.gate.bias
        bias -= self.accelerator.reduce(torch.tensor(amount, device=bias.device), "mean")

    # A step.

    def batches(self) -> Iterator[dict[str, Tensor]]:
        return ({"input_ids": self._with_repeats(batch["input_ids"])} for batch in super().batches())

    def _with_repeats(self, input_ids: Tensor) -> Tensor:
        return with_repeats(input_ids, len(self.corpus.header), self.args.repeat_share)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        batches, count = super().get_batch_samples(*args, **kwargs)
        self._step_batches = [batch["input_ids"] for batch in batches]
        return batches, count

    def loss_weights(self) -> dict[str, Any]:
        weights = dict(self.objective.weights)
        if self.steering:
            for name in weights.keys() & {"importance", "frequency"}:
                weights[name] *= self.steering.scale
        return weights

    def start_step(self) -> None:
        self.objective.start_step(self.state.global_step)
        if self._sums_usage_first:
            with torch.no_grad(), self.autocast():
                gate_values = (self.model.gate_values(self.model.clean_pass(ids)[1]) for ids in self._step_batches)
                self._step_usage.copy_(torch.stack([losses.usage(z, self.objective.p) for z in gate_values]).sum(0))

    @property
    def _sums_usage_first(self) -> bool:
        """With accumulation, the frequency loss needs the usage of all the step's batches before the first."""
        return self.args.gradient_accumulation_steps > 1 and self.args.frequency_weight > 0

    def losses(self, batch: dict[str, Tensor], part: int) -> dict[str, Tensor]:
        args, tokens = self.args, batch["input_ids"].shape[:2].numel()
        scalars, s = self.objective(batch["input_ids"], part)
        if args.importance_weight:
            scalars["importance"] = losses.importance_loss(s, tokens)
        if args.frequency_weight:
            # The value is the global batch's. The gradient is this batch's, times the number that get averaged.
            batches = args.world_size * args.gradient_accumulation_steps
            total = self.accelerator.reduce(self._step_usage if self._sums_usage_first else s.detach(), "sum")
            total = total + batches * (s - s.detach())
            scalars["frequency"] = losses.frequency_loss(total, batches * tokens, args.frequency_tokens)
        return scalars | ({"sparsity_scale": self.steering.scale} if self.steering else {})

    def after_backward(self) -> None:
        self.objective.after_backward()

    def note_figures(self, scalars: dict[str, Tensor]) -> None:
        super().note_figures(scalars)
        self._step_figures.append({name: scalars[name] for name in STEERED_BY if name in scalars})

    def clipped_weights(self) -> Iterable[Tensor]:
        return [*self.model.factor_parameters(), *(self.model.gate.parameters() if self.args.clip_gate else ())]

    def finish_gradients(self) -> None:
        for factors in self._exact:
            factors.project_gradients()

    def finish_step(self) -> None:
        self._restore()
        if self.steering:
            self.steering.update(self.accelerator.reduce(self._figures_to_steer_by(), "mean"), self.state.global_step)
        self._step_figures = []

    def _figures_to_steer_by(self) -> dict[str, Tensor]:
        batches = self._step_figures
        figures = {name: torch.stack([batch[name] for batch in batches]).mean() for name in batches[0]}
        attacks = self.args.steers_by_budget and self.args.attack_budget and self.model.subject.head.loss_name == "kl"
        done = self.state.global_step + 1
        if attacks and done % ATTACK_EVERY == 0 and done < self.args.max_steps:
            with self.autocast():
                figures["attacked_kl"] = self.objective.attacked_kl(self._step_batches).to(self.model.subject.device)
        return figures

    def _restore(self) -> None:
        for factors in self._exact:
            factors.restore()

    # What a resume needs.

    def _adversary_file(self, checkpoint: Path) -> Path:
        return checkpoint / f"adversary_{self.args.process_index}.pt"

    def save_extra_state(self, checkpoint: Path) -> None:
        if self.objective.is_persistent:
            torch.save(self.objective.adversary.state_dict(), self._adversary_file(checkpoint))
        if self.steering and self.args.should_save:
            save_file({"state": self.steering.state}, checkpoint / STEERING_NAME)

    def load_extra_state(self, checkpoint: Path) -> None:
        if self.objective.is_persistent:
            saved = torch.load(self._adversary_file(checkpoint), "cpu", weights_only=True)
            self.objective.adversary.load_state_dict(saved)
        if self.steering:
            self.steering.state.copy_(load_file(checkpoint / STEERING_NAME)["state"])

    # The optimiser.

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        if self.optimizer is None and self.args.muon:  # type: ignore[has-type]
            factors, gate = self.model.factor_parameters(), self.model.gate
            matrices = [module.weight for module in gate.modules() if isinstance(module, nn.Linear)]
            rest = [weight for weight in gate.parameters() if all(weight is not matrix for matrix in matrices)]
            self.optimizer = MuonAdamW(
                [{"params": factors + matrices, "muon": True}, {"params": rest, "weight_decay": 0.0}],
                relative=factors if self.args.relative_steps else (),
                lr=self.args.learning_rate,
                betas=(self.args.adam_beta1, self.args.adam_beta2),
                eps=self.args.adam_epsilon,
                weight_decay=self.args.weight_decay,
                fused=True,
            )
        return super().create_optimizer(*args, **kwargs)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.lr_scheduler_type == "warmup_stable_decay":  # type: ignore[has-type]
            decay = {"num_decay_steps": math.ceil(DECAY_SHARE * num_training_steps), "decay_type": "linear"}
            self.lr_scheduler = get_wsd_schedule(
                optimizer or self.optimizer,
                self.args.get_warmup_steps(num_training_steps),
                num_training_steps=num_training_steps,
                **decay | (self.args.lr_scheduler_kwargs or {}),
            )
            self._created_lr_scheduler = True
        return super().create_scheduler(num_training_steps, optimizer)
