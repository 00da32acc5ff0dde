"""Training a decomposition."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unweave.core.corpus import Corpus
from unweave.core.trainer import UnweaveTrainer
from unweave.vpd import losses
from unweave.vpd.adversary import PersistentAdversary, pgd
from unweave.vpd.arguments import VPDTrainingArguments
from unweave.vpd.masks import Sources, Trial, random_subsets
from unweave.vpd.metrics import decomposition_metrics
from unweave.vpd.modeling import VPDDecomposition
from unweave.vpd.muon import MuonAdamW

LOSSES = ("delta", "stochastic", "layerwise", "subset", "adversarial", "importance", "frequency")


class VPDTrainer(UnweaveTrainer):
    """Trains U, V and the gate so that whatever the gate calls unimportant can be ablated."""

    args_class = VPDTrainingArguments
    eval_settings = ("sequence_length", "use_delta", "eval_windows", "per_device_eval_batch_size")
    compile_above = 5e12
    memory_advice = "or lower sequence_length, num_subcomponents or gate_width, or decompose fewer matrices"

    @staticmethod
    def make_corpus(
        model: VPDDecomposition, args: VPDTrainingArguments, train: Any = None, held_out: Any = None
    ) -> Corpus:
        header = model.chat.bos if model.tokenizer else []
        return Corpus(model, args, args.sequence_length - len(header), header, train, held_out)

    @staticmethod
    def held_out_metrics(model: VPDDecomposition, args: VPDTrainingArguments, corpus: Corpus) -> dict[str, float]:
        windows = corpus.held_out(args.eval_windows)
        return decomposition_metrics(model, windows, args.per_device_eval_batch_size, args.use_delta)

    def start_run(self, resuming: bool) -> None:
        self.adversary: PersistentAdversary | None = None
        self._step_usage: Tensor | None = None
        if self.args.delta_warmup_steps and not resuming:
            optimizer = torch.optim.AdamW(self._factors(), self.args.delta_warmup_lr, weight_decay=0, fused=True)
            for _ in range(self.args.delta_warmup_steps):
                losses.delta_loss(self.model.deltas().values()).backward()
                optimizer.step()
                optimizer.zero_grad()

    def loss_weights(self) -> dict[str, float]:
        return {name: weight for name in LOSSES if (weight := getattr(self.args, f"{name}_weight"))}

    def losses(self, model: nn.Module, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return model(batch["input_ids"], objective=self._objective)

    def _objective(self, input_ids: Tensor) -> dict[str, Tensor]:
        model, args, wanted = self.model, self.args, self.loss_weights()
        rows, length = input_ids.shape
        trial = Trial(model, input_ids, args.use_delta, args.leaky_masks)
        found = {}
        if "delta" in wanted:
            found["delta"] = losses.delta_loss(model.deltas().values())
        if "adversarial" in wanted:
            found["adversarial"] = trial.kl(*trial.masks(self._attack(trial)))
        if "stochastic" in wanted:
            found["stochastic"] = losses.stochastic_loss(trial, Sources.uniform(model, rows, length))
        if "layerwise" in wanted:
            found["layerwise"] = losses.layerwise_loss(trial, Sources.uniform(model, rows, length))
        if "subset" in wanted:
            sources, subset = Sources.uniform(model, rows, length), random_subsets(model, rows, length)
            found["subset"] = losses.stochastic_loss(trial, sources, subset)
        s = losses.usage(trial.z, self._p())
        if "importance" in wanted:
            found["importance"] = losses.importance_loss(s, rows * length)
        if "frequency" in wanted:
            # The value is the global batch's. The gradient is this batch's, times the number that get averaged.
            batches = args.world_size * args.gradient_accumulation_steps
            total = self.accelerator.reduce(s.detach() if self._step_usage is None else self._step_usage, "sum")
            found["frequency"] = losses.frequency_loss(total + batches * (s - s.detach()), batches * rows * length)
        return found | {"l0": trial.l0()}

    def _p(self) -> Tensor:
        p = self.args.p_start + (self.args.p_end - self.args.p_start) * self.state.global_step / self.args.max_steps
        return torch.full((), p, device=self.model.subject.device)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        """With accumulation, the frequency loss needs the usage of all the step's batches before the first."""
        batches, count = super().get_batch_samples(*args, **kwargs)
        if len(batches) > 1 and self.args.frequency_weight:
            with torch.no_grad(), self.autocast():
                values = (self.model.gate_values(self.model.clean_pass(b["input_ids"])[1]) for b in batches)
                self._step_usage = torch.stack([losses.usage(z, self._p()) for z in values]).sum(0)
        return batches, count

    # The adversary.

    def _fresh_sources(self) -> Sources:
        tokens = self.args.sequence_length if self.args.adversary_scope == "token" else 1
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
        super()._save_rng_state(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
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
