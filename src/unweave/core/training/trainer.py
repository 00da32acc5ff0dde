"""The base Trainer: data, named losses, the fast path, evaluation and resume."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import TrainerCallback, TrainerControl, TrainerState, set_seed
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import TrainOutput

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.data.corpus import Corpus
from unweave.core.fast.speed import FastPath, has_compiler, uses_bf16
from unweave.core.tables import flatten
from unweave.core.training.arguments import DEFAULT_STEPS, UnweaveTrainingArguments
from unweave.core.training.interrupts import Interrupts
from unweave.core.training.resume import check_resumable, read_run, resume_point, stage_record
from unweave.core.training.saving import SavingTrainer


class _Batches(IterableDataset[Any]):
    def __init__(self, make: Callable[[], Iterator[Any]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[Any]:
        return self.make()


class _Hooks(TrainerCallback):
    def __init__(self, trainer: "UnweaveTrainer") -> None:
        self.trainer = trainer

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.finish_gradients()

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.finish_step()


class UnweaveTrainer(SavingTrainer):
    """Base of `PCDTrainer` and `VPDTrainer`.

    `train_dataset` and `eval_dataset` may each be a Hub id, a path, a `datasets` dataset, or a list of texts
    or of token ids. Other keywords are those of `transformers.Trainer`.
    """

    args_class: type[UnweaveTrainingArguments]
    # The training arguments that `held_out_metrics` reads, besides those about data.
    eval_settings: tuple[str, ...]
    # On a CPU, compiling pays for itself once the run's tokens times the subject's parameters pass this.
    compile_above: float
    compile_blocks = False
    # What a run was trained with if its record lacks one of these.
    unrecorded_settings: dict[str, Any] = {}
    memory_advice: str
    control: TrainerControl

    def __init__(
        self,
        model: UnweaveModel,
        args: UnweaveTrainingArguments | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        **kwargs: Any,
    ) -> None:
        args = self.args_class(output_dir="runs/unweave") if args is None else args
        if not isinstance(args, self.args_class):
            raise TypeError(f"{type(self).__name__} needs {self.args_class.__name__}, not {type(args).__name__}.")
        args = copy.copy(args)  # the run fills some in, and the caller may use theirs again
        for name, source in (("dataset", train_dataset), ("eval_dataset", eval_dataset)):
            if isinstance(source, str | Path):  # recorded, so that `unweave evaluate` finds it
                setattr(args, name, str(source))
        self.corpus = self.make_corpus(model, args, train_dataset, eval_dataset)
        self._totals: dict[str, Tensor] = {}
        self._counted = 0
        self._fast = contextlib.ExitStack()
        # The corpus serves both: transformers only checks that they are there.
        super().__init__(model=model, args=args, train_dataset=None, eval_dataset=self.corpus, **kwargs)
        self._interrupts = Interrupts(self.accelerator)
        self.add_callback(_Hooks(self))
        self.add_callback(self._interrupts)

    # What a method provides.

    @staticmethod
    def make_corpus(model: Any, args: Any, train: Any = None, held_out: Any = None) -> Any:
        raise NotImplementedError

    def losses(self, model: nn.Module, batch: Any) -> dict[str, Tensor]:
        """Named scalars for one batch, from a single call of `model`, which may be a DDP wrapper."""
        raise NotImplementedError

    def loss_weights(self) -> dict[str, Any]:
        """The weight of each loss. Other scalars from `losses` are only logged."""
        raise NotImplementedError

    @staticmethod
    def held_out_metrics(model: Any, args: Any, corpus: Corpus) -> dict[str, Any]:
        """Plain figures, and tables of them. `unweave evaluate` calls this without a trainer."""
        raise NotImplementedError

    def measure(self, corpus: Corpus) -> dict[str, Any]:
        return self.held_out_metrics(self.model, self.args, corpus)

    def start_run(self, resuming: bool) -> None: ...

    def finish_gradients(self) -> None: ...

    def finish_step(self) -> None: ...

    def batches(self) -> Iterator[Any]:
        """This rank's endless batches. They depend on the seed alone, never on the global RNG."""
        args = self.args
        windows = self.corpus.batches(
            args.per_device_train_batch_size, self.data_seed, args.process_index, args.world_size
        )
        return ({"input_ids": ids} for ids in windows)

    # Training.

    @property
    def data_seed(self) -> int:
        """Each stage of a model's training reads the data in another order."""
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return seed + 1000 * len(self.model.run.get("stages", [])[1:])

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Train. With `resume_from_checkpoint=True`, go on from the last whole checkpoint in `output_dir`."""
        args, model = self.args, self.model
        stage = self._stage()
        checkpoint = resume_point(resume_from_checkpoint or args.resume_from_checkpoint, args.output_dir)
        if checkpoint:
            self.check_resumable(checkpoint)
        earlier = read_run(checkpoint)["stages"][:-1] if checkpoint else model.run.get("stages", [])
        model.run = {"stages": [*earlier, stage]}
        set_seed(args.seed)
        if (
            checkpoint
            and (state := TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)).global_step >= args.max_steps
        ):
            self.state = state  # transformers would take one step more
            self._load_from_checkpoint(str(checkpoint))
            if args.load_best_model_at_end and state.best_model_checkpoint:
                self._load_best_model()
            return TrainOutput(state.global_step, 0.0, {})
        try:
            self.start_run(resuming=checkpoint is not None)
            set_seed(args.seed + args.process_index)  # ranks must draw different masks
            self.fast_path = self._choose_fast_path()
            with self._fast, self._interrupts.caught():
                self._fast.enter_context(self.fast_path.applied(model.running()))
                return super().train(checkpoint and str(checkpoint), **kwargs)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                raise
            raise torch.OutOfMemoryError(
                f"Out of memory with per_device_train_batch_size={args.per_device_train_batch_size}. Halve it "
                f"and double gradient_accumulation_steps, set gradient_checkpointing, {self.memory_advice}."
            ) from error
        finally:
            self.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
            self.model_wrapped = model.eval()
            model.drop_stale_units()

    def _stage(self) -> dict[str, Any]:
        self._plan_steps()
        return stage_record(self.args, self.eval_settings) | self.corpus.record()

    def check_resumable(self, checkpoint: Path) -> None:
        """Refuse a checkpoint of a run with other settings or other text."""
        check_resumable(checkpoint, self._stage(), self.model, self.unrecorded_settings)

    def check_data(self) -> None:
        """Read the training and held-out data now, so that a fault in either can't cost a finished run."""
        self._plan_steps()
        with self.args.main_process_first(desc="reading held-out data"):
            self.corpus.held_out(self.args.eval_windows)

    def _plan_steps(self) -> None:
        args, corpus = self.args, self.corpus
        per_step = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        with args.main_process_first(desc="reading the dataset"):
            if args.max_steps <= 0 and (corpus.is_stream or corpus.is_sampled):
                args.max_steps = DEFAULT_STEPS
            elif args.max_steps <= 0:
                args.max_steps = max(1, math.ceil(args.num_train_epochs * len(corpus.train_windows) / per_step))
            corpus.windows_wanted = args.max_steps * per_step
            if not corpus.is_stream:
                corpus.train_windows  # noqa: B018

    def _choose_fast_path(self) -> FastPath:
        args, subject = self.args, self.model.subject
        bf16 = uses_bf16(subject, args.bf16)
        compiling = args.torch_compile
        if compiling is None:
            rows = args.max_steps * args.gradient_accumulation_steps * args.per_device_train_batch_size
            work = rows * self.corpus.length * sum(weight.numel() for weight in subject.parameters())
            compiling = args.device.type == "cpu" and work > self.compile_above and has_compiler()
        return FastPath(
            dtype=torch.float16 if args.fp16 else torch.bfloat16 if bf16 else None,
            backend=(args.compile_backend or "inductor") if compiling else None,
            mode=args.compile_mode,
            compile_blocks=self.compile_blocks,
            checkpoint_blocks=bool(getattr(args, "activation_checkpointing", None) or args.gradient_checkpointing),
        )

    def _move_model_to_device(self, model: UnweaveModel, device: torch.device) -> None:
        """A subject that was quantised or spread over devices stays where it was loaded."""
        if not any(getattr(model.subject.net, name, None) for name in ("hf_device_map", "is_quantized")):
            super()._move_model_to_device(model, device)

    def _build_accelerator_args(self, **kwargs: Any) -> dict[str, Any]:
        return {**super()._build_accelerator_args(**kwargs), "dynamo_plugin": None, "dynamo_backend": "no"}

    def get_train_dataloader(self) -> DataLoader[Any]:
        ahead = self.args.dataloader_num_workers > 0  # one at most: more would each need their own shard
        return DataLoader(
            _Batches(self.batches),
            batch_size=None,
            num_workers=int(ahead),
            prefetch_factor=64 if ahead else None,
            multiprocessing_context="fork" if ahead else None,
            pin_memory=self.args.device.type == "cuda",
            generator=torch.Generator(),  # or starting it would draw from the global RNG
        )

    def _prepare_input(self, data: Any) -> Any:
        if isinstance(data, Tensor):
            return data.to(self.model.subject.device, non_blocking=self.args.device.type == "cuda")
        return super()._prepare_input(data)

    def autocast(self) -> torch.autocast:
        return self.fast_path.autocast(self.args.device)

    def compute_loss(self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        with self.autocast():
            scalars = self.losses(model, inputs)
        weights = self.loss_weights()
        for name, value in scalars.items():
            key = f"{name}_loss" if name in weights else name
            self._totals[key] = self._totals.get(key, 0) + value.detach().float()
        self._counted += 1
        weighted = [weights[name] * scalars[name].to(self.args.device) for name in scalars if name in weights]
        return torch.stack(weighted).sum()

    def floating_point_ops(self, inputs: Any) -> int:
        """transformers' estimate walks every parameter at each step, and fits neither method."""
        return 0

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if logs.keys() & {"loss", "train_loss"} and self._counted:
            means = self.accelerator.reduce(torch.stack(list(self._totals.values())) / self._counted, "mean")
            found = dict(zip(self._totals, means.tolist(), strict=True))
            logs |= found if "loss" in logs else {}
            self._totals, self._counted = {}, 0
            if broken := [name for name, value in found.items() if not math.isfinite(value)]:
                raise FloatingPointError(
                    f"Training stopped at step {self.state.global_step}: {', '.join(broken)} is not finite. "
                    "Saved checkpoints are untouched. Try a lower learning_rate."
                )
        super().log(logs, *args, **kwargs)

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """The method's held-out figures, computed off the fast path."""
        model, start, corpus = self.model, time.perf_counter(), self.corpus
        if eval_dataset is not None:
            corpus = self.make_corpus(model, self.args, held_out=eval_dataset)
        self._fast.close()
        with torch.random.fork_rng(devices=[]):
            model.eval()
            model.run["metrics"] = found = self.measure(corpus)
        if self.is_in_train:
            self._fast.enter_context(self.fast_path.applied(model.running()))
        found = flatten(found) | {"runtime": round(time.perf_counter() - start, 2)}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in found.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        self.model.run.pop("metrics", None)  # they describe earlier weights
        return super().training_step(*args, **kwargs)
