"""Training a decomposition."""

import itertools
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from unweave.core.data.corpus import Corpus
from unweave.core.training.memory import check_memory
from unweave.core.training.trainer import UnweaveTrainer
from unweave.vpd.adversary import PersistentAdversary, pgd
from unweave.vpd.evaluation.metrics import decomposition_metrics
from unweave.vpd.masks import Sources, Trial, random_subsets
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.training import losses
from unweave.vpd.training.arguments import VPDTrainingArguments
from unweave.vpd.training.exactness import centre, has_room, input_moments, project_gradients, restore
from unweave.vpd.training.muon import MuonAdamW
from unweave.vpd.training.sparsity import SparsityControl
from unweave.vpd.vectors import VectorCorpus, VectorSubject

LOSSES = ("delta", "stochastic", "layerwise", "subset", "adversarial", "importance", "frequency")
RELATIVE_DELTA_WEIGHT = 1e4  # by default, for matrices with too few subcomponents to be kept exact
SPARSITY_NAME = "sparsity.safetensors"
CENTRING_TOKENS = 8192
ACTIVATION_BYTES = 16  # a step holds at least this much for each token and subcomponent


class VPDTrainer(UnweaveTrainer):
    """Trains U, V and the gate so that whatever the gate calls unimportant can be ablated."""

    args_class = VPDTrainingArguments
    eval_settings = ("sequence_length", "use_delta", "eval_windows", "eval_pgd_steps", "per_device_eval_batch_size")
    unrecorded_settings = {
        "token_clip": 0.0,
        "kl_knee": 0.0,
        "adversary_share": 1.0,
        "frequency_tokens": 0,
        "target_l0": None,
    }
    compile_above = 5e12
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
        return decomposition_metrics(
            model, windows, args.per_device_eval_batch_size, args.use_delta, args.eval_pgd_steps
        )

    def start_run(self, resuming: bool) -> None:
        model, args = self.model, self.args
        values = args.per_device_train_batch_size * self.corpus.length * sum(model.sizes.values())
        advice = f"Lower per_device_train_batch_size, {self.memory_advice}."
        check_memory(ACTIVATION_BYTES * values, "A batch's masks", advice, model.subject.device)
        self.adversary: PersistentAdversary | None = None
        self.sparsity = args.target_l0 and SparsityControl(args.target_l0, args.max_steps, model.subject.device)
        self._step_usage: Tensor | None = None
        self._step_l0: list[Tensor] = []
        self._exact = [name for name, part in model.components.items() if args.delta_weight is None and has_room(part)]
        if not resuming:
            self._prepare_factors()

    def _prepare_factors(self) -> None:
        """Every rank uses the same windows and seed, so all agree without talking."""
        model, args, weights = self.model, self.args, self.model.weights()
        if model.config.init == "centred" and len(model.run["stages"]) == 1:
            rows = max(1, 1024 // self.corpus.length)
            batches = itertools.islice(self.corpus.batches(rows, self.data_seed), CENTRING_TOKENS // 1024)
            for (name, part), moments in zip(model.components.items(), input_moments(model, batches), strict=True):
                if has_room(part):
                    centre(part, weights[name], *moments)
        optimizer = torch.optim.AdamW(self._factors(), args.delta_warmup_lr, weight_decay=0, fused=True)
        for _ in range(args.delta_warmup_steps):
            losses.delta_loss(model.deltas().values()).backward()
            optimizer.step()
            optimizer.zero_grad()
        self._restore()

    def _restore(self) -> None:
        weights = self.model.weights()
        for name in self._exact:
            restore(self.model.components[name], weights[name])

    def finish_gradients(self) -> None:
        for name in self._exact:
            project_gradients(self.model.components[name])

    def finish_step(self) -> None:
        self._restore()
        if self.sparsity:
            self.sparsity.update(
                self.accelerator.reduce(torch.stack(self._step_l0).mean(), "mean"), self.state.global_step
            )
        self._step_l0 = []

    def loss_weights(self) -> dict[str, Any]:
        weights = {name: weight for name in LOSSES if (weight := getattr(self.args, f"{name}_weight"))}
        if self.args.delta_weight is None and len(self._exact) < len(self.model.sizes):
            weights["relative_delta"] = RELATIVE_DELTA_WEIGHT
        for name in weights.keys() & {"importance", "frequency"} if self.sparsity else ():
            weights[name] *= self.sparsity.scale
        return weights

    def losses(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return model(batch["input_ids"], objective=self._objective)

    def _objective(self, input_ids: Tensor) -> dict[str, Tensor]:
        model, args, wanted = self.model, self.args, self.loss_weights()
        rows, length = input_ids.shape[:2]
        use_delta = args.use_delta and len(self._exact) < len(model.sizes)
        trial = Trial(model, input_ids, use_delta, args.leaky_masks, args.token_clip, args.kl_knee)
        found = {}
        if "delta" in wanted:
            found["delta"] = losses.delta_loss(model.deltas().values())
        if "relative_delta" in wanted:
            found["relative_delta"] = torch.stack(
                [
                    size.to(trial.z.device)
                    for size in map(losses.relative_size, model.deltas().values(), model.weights().values())
                ]
            ).mean()
        if "adversarial" in wanted:
            found["adversarial"] = trial.kl(*trial.masks(self._attack(trial)))
        if "stochastic" in wanted:
            found["stochastic"] = losses.stochastic_loss(trial, Sources.uniform(model, rows, length))
        if "layerwise" in wanted:
            found["layerwise"] = losses.layerwise_loss(trial, Sources.uniform(model, rows, length))
        if "subset" in wanted:
            sources, subset = Sources.uniform(model, rows, length), random_subsets(model, rows, length)
            found["subset"] = losses.stochastic_loss(trial, sources, subset)
        s = self._usage(trial.z)
        if "importance" in wanted:
            found["importance"] = losses.importance_loss(s, rows * length)
        if "frequency" in wanted:
            # The value is the global batch's. The gradient is this batch's, times the number that get averaged.
            batches = args.world_size * args.gradient_accumulation_steps
            total = self.accelerator.reduce(s.detach() if self._step_usage is None else self._step_usage, "sum")
            total = total + batches * (s - s.detach())
            found["frequency"] = losses.frequency_loss(total, batches * rows * length, args.frequency_tokens)
        self._step_l0.append(trial.l0())
        return found | {"l0": self._step_l0[-1]} | ({"sparsity_scale": self.sparsity.scale} if self.sparsity else {})

    def _usage(self, z: Tensor) -> Tensor:
        p = self.args.p_start + (self.args.p_end - self.args.p_start) * self.state.global_step / self.args.max_steps
        return losses.usage(z, torch.full((), p, device=z.device))

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        """With accumulation, the frequency loss needs the usage of all the step's batches before the first."""
        batches, count = super().get_batch_samples(*args, **kwargs)
        if len(batches) > 1 and self.args.frequency_weight:
            with torch.no_grad(), self.autocast():
                values = (self.model.gate_values(self.model.clean_pass(b["input_ids"])[1]) for b in batches)
                self._step_usage = torch.stack([self._usage(z) for z in values]).sum(0)
        return batches, count

    # The adversary.

    def _fresh_sources(self) -> Sources:
        tokens = len(self.corpus.header) + self.corpus.length if self.args.adversary_scope == "token" else 1
        return Sources.uniform(self.model, self.args.per_device_train_batch_size, tokens)

    def _persistent(self) -> PersistentAdversary:
        if self.adversary is None:
            betas = self.args.adversary_beta1, self.args.adversary_beta2
            self.adversary = PersistentAdversary(self._fresh_sources(), betas)
        return self.adversary

    def _adversary_lr(self) -> float:
        warmup = self.args.adversary_warmup * self.args.max_steps
        return self.args.adversary_lr * min(1, (self.state.global_step + 1) / max(1, warmup))

    def _attack(self, trial: Trial) -> Sources:
        if self.args.adversary == "pgd":
            return pgd([trial], self._fresh_sources(), self.args.adversary_steps, self._adversary_lr())
        self._persistent().redraw(self.model, math.ceil(self.args.adversary_share * len(trial.input_ids)))
        self._persistent().search(trial, self.args.adversary_steps, self._adversary_lr())
        return self._persistent().sources

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        if self.adversary:  # its last ascent rides on the main backward pass
            scale = self.args.adversarial_weight / self.args.gradient_accumulation_steps
            self.adversary.ascend(self._adversary_lr(), scale)
        return loss

    def _adversary_file(self, checkpoint: str) -> Path:
        return Path(checkpoint, f"adversary_{self.args.process_index}.pt")

    def _save_rng_state(self, output_dir: str) -> None:
        if self.adversary:
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            torch.save(self.adversary.state_dict(), self._adversary_file(output_dir))
        if self.sparsity and self.args.should_save:
            save_file({"state": self.sparsity.state}, Path(output_dir, SPARSITY_NAME))
        super()._save_rng_state(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and self.sparsity:
            self.sparsity.state.copy_(load_file(Path(checkpoint, SPARSITY_NAME))["state"])
        if checkpoint and self.args.adversarial_weight and self.args.adversary == "persistent":
            self._persistent().load_state_dict(torch.load(self._adversary_file(checkpoint), "cpu", weights_only=True))

    # The optimiser.

    def _factors(self) -> list[nn.Parameter]:
        return [factor for part in self.model.components.values() for factor in (part.V, part.U)]

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        if self.optimizer is None and self.args.muon:  # type: ignore[has-type]
            matrices = self._factors() + [m.weight for m in self.model.gate.modules() if isinstance(m, nn.Linear)]
            rest = [weight for weight in self.model.gate.parameters() if all(weight is not m for m in matrices)]
            self.optimizer = MuonAdamW(
                [{"params": matrices, "muon": True}, {"params": rest, "weight_decay": 0.0}],
                lr=self.args.learning_rate,
                betas=(self.args.adam_beta1, self.args.adam_beta2),
                eps=self.args.adam_epsilon,
                weight_decay=self.args.weight_decay,
                fused=True,
            )
        return super().create_optimizer(*args, **kwargs)

    def _clip_grad_norm(self, model: nn.Module) -> Tensor:
        weights = self._factors() + (list(self.model.gate.parameters()) if self.args.clip_gate else [])
        return self.accelerator.clip_grad_norm_(weights, self.args.max_grad_norm)
