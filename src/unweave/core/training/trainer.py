"""The base Trainer: named losses, the fast path, evaluation and resume."""

import contextlib
import copy
import dataclasses
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from transformers import TrainerCallback, TrainerControl, TrainerState, set_seed
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import TrainOutput

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.storage import read_run
from unweave.core.data.corpus import Corpus
from unweave.core.fast.compiling import has_compiler
from unweave.core.fast.path import FastPath
from unweave.core.fast.precision import has_fast_bf16, uses_bf16
from unweave.core.fast.static import CapturedStep, Step, TracedStep, is_whole
from unweave.core.reading.record import TEXT_RECORD
from unweave.core.run import RUN_NAME, Run
from unweave.core.tables import flatten
from unweave.core.training.arguments import UnweaveTrainingArguments
from unweave.core.training.interrupts import Interrupts
from unweave.core.training.reading import ReadingTrainer
from unweave.core.training.resume import resume_point

CUDA_COMPILE_BATCHES = 1000


class _Hooks(TrainerCallback):
    def __init__(self, trainer: "UnweaveTrainer") -> None:
        self.trainer = trainer

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.finish_gradients()

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.finish_step()


class UnweaveTrainer(ReadingTrainer):
    """Base of `PCDTrainer` and `VPDTrainer`.

    `train_dataset` and `eval_dataset` may each be a Hub id, a path, a `datasets` dataset, or a list of texts
    or of token ids. Other keywords are those of `transformers.Trainer`.
    """

    args_class: type[UnweaveTrainingArguments]
    # On a CPU, compiling pays for itself once the run's tokens times `work_per_token` pass this.
    compile_above: float
    compile_blocks = False
    control: TrainerControl
    _step: Step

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
            if source is not None:  # a name is recorded, so that `unweave evaluate` finds it
                setattr(args, name, str(source) if isinstance(source, str | Path) else None)
        self.corpus = self.make_corpus(model, args, train_dataset, eval_dataset)
        self._totals: dict[str, Tensor] = {}
        self._counted = 0
        self._fast = contextlib.ExitStack()
        # The corpus serves both: transformers only checks that they are there.
        super().__init__(model=model, args=args, train_dataset=None, eval_dataset=self.corpus, **kwargs)
        self._interrupts = Interrupts(self.accelerator)
        self.add_callback(_Hooks(self))
        self.add_callback(self._interrupts)

    # What a method provides. The hooks at the end are in the order in which they are called.

    @staticmethod
    def make_corpus(model: Any, args: Any, train: Any = None, held_out: Any = None) -> Any:
        raise NotImplementedError

    def losses(self, batch: Any, part: int) -> dict[str, Tensor]:
        """Named scalars for one batch. With accumulation, `part` is its place in the step."""
        raise NotImplementedError

    def loss_weights(self) -> dict[str, Any]:
        """The weight of each loss. Other scalars from `losses` are only logged."""
        raise NotImplementedError

    @staticmethod
    def held_out_metrics(model: Any, args: Any, corpus: Corpus) -> dict[str, Any]:
        """Plain figures, and tables of them. `unweave evaluate` calls this without a trainer."""
        raise NotImplementedError

    def work_per_token(self) -> int:
        return sum(weight.numel() for weight in self.model.subject.parameters())

    def measure(self, corpus: Corpus) -> dict[str, Any]:
        return self.held_out_metrics(self.model, self.args, corpus)

    def start_run(self, resuming: bool) -> None: ...

    def start_step(self) -> None: ...

    def after_backward(self) -> None: ...

    def finish_gradients(self) -> None: ...

    def finish_step(self) -> None: ...

    def finish_run(self) -> None: ...

    # Training.

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Train. With `resume_from_checkpoint=True`, go on from the last whole checkpoint in `output_dir`."""
        args, model = self.args, self.model
        stage = self._stage()
        checkpoint = resume_point(resume_from_checkpoint or args.resume_from_checkpoint, args.output_dir)
        if checkpoint:
            self.check_resumable(checkpoint)
        *earlier, unfinished = read_run(checkpoint / RUN_NAME).stages if checkpoint else [*model.run.stages, {}]
        if self.corpus.is_stream:
            stage[TEXT_RECORD] = unfinished.get(TEXT_RECORD, "")
        model.run = Run([*earlier, stage])
        if isinstance(self.corpus, Corpus) and self.is_world_process_zero():
            print(self.corpus.describe(), file=sys.stderr)
        set_seed(args.seed)
        state = checkpoint and TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)
        if checkpoint and state and state.global_step >= args.max_steps:
            return self._reopen_finished(checkpoint, state)
        try:
            self.start_run(resuming=checkpoint is not None)
            set_seed(args.seed + args.process_index)  # ranks must draw different masks
            output = self._take_steps(checkpoint, **kwargs) if args.max_steps else TrainOutput(0, 0.0, {})
            self.finish_run()
            self._note_stream(all_ranks=True)
            return output
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                raise
            raise torch.OutOfMemoryError(
                f"Out of memory with per_device_train_batch_size={args.per_device_train_batch_size}. Halve it "
                f"and double gradient_accumulation_steps, set activation_checkpointing, {self.memory_advice}."
            ) from error
        finally:
            self._note_stream(all_ranks=False)
            self._step = self._add_gradients  # a traced step holds much memory
            self.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
            self.model_wrapped = model.eval()
            model.drop_stale_units()

    def _reopen_finished(self, checkpoint: Path, state: TrainerState) -> TrainOutput:
        """transformers would take one step more."""
        self.state = state
        self._load_from_checkpoint(str(checkpoint))
        if self.args.load_best_model_at_end and state.best_model_checkpoint:
            self._load_best_model()
        self.finish_run()
        return TrainOutput(state.global_step, 0.0, {})

    def _take_steps(self, checkpoint: Path | None, **kwargs: Any) -> TrainOutput:
        self.fast_path = path = self._choose_fast_path()
        self._part = 0
        self._step = self._add_gradients
        weights, is_cuda = self.model.own_weights().values(), self.args.device.type == "cuda"
        if self.is_static and (self.args.compile_whole_step or not is_cuda):
            self._step = TracedStep(self._step, weights, path.backend, path.mode)
            self.fast_path = dataclasses.replace(path, backend=None)
        if self.is_static and is_cuda:
            self._step = CapturedStep(self._step, weights)
        with self._fast, self._interrupts.caught():
            self._fast.enter_context(self.fast_path.applied(self.model.networks()))
            return super().train(checkpoint and str(checkpoint), **kwargs)

    @property
    def is_static(self) -> bool:
        """Whether steps are recorded and replayed."""
        args, model = self.args, self.model
        if args.static_step is not None:
            return args.static_step
        is_plain = not (args.checkpoints_blocks or model.recomputes_blocks or args.world_size > 1)
        return args.device.type == "cuda" and is_plain and is_whole(model.subject)

    def _gains_from_compiling(self) -> bool:
        args = self.args
        batches = args.max_steps * args.gradient_accumulation_steps
        if args.device.type == "cuda":
            return batches >= CUDA_COMPILE_BATCHES and self.is_static and has_fast_bf16(args.device)
        tokens = batches * args.per_device_train_batch_size * self.corpus.length
        return args.device.type == "cpu" and tokens * self.work_per_token() > self.compile_above

    def _choose_fast_path(self) -> FastPath:
        args = self.args
        bf16 = uses_bf16(self.model.subject, args.bf16)
        compiling = args.torch_compile
        if compiling is None:
            compiling = self._gains_from_compiling() and has_compiler()
        return FastPath(
            dtype=torch.float16 if args.fp16 else torch.bfloat16 if bf16 else None,
            backend=(args.compile_backend or "inductor") if compiling else None,
            mode=args.compile_mode,
            compile_blocks=self.compile_blocks,
            checkpoint_blocks=args.checkpoints_blocks or self.model.recomputes_blocks,
        )

    def autocast(self) -> torch.autocast:
        return self.fast_path.autocast(self.args.device)

    def training_step(self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        """A method makes several passes, so it calls the model itself, not `model`, which may be DDP's wrapper."""
        if not self._part:
            self.model.train()
            self.optimizer.train()
            self.model.run = self.model.run.unmeasured()
            self.start_step()
        scalars = self._step(self.on_device(inputs), self._part)
        loss = scalars.pop("loss")
        self.note_figures(scalars)
        self._part = (self._part + 1) % self.args.gradient_accumulation_steps
        if not self._part and self.args.world_size > 1:
            self._average_gradients()
        return loss.to(self.args.device)

    def on_device(self, batch: Any) -> Any:
        return send_to_device(batch, self.model.subject.device, non_blocking=self.args.device.type == "cuda")

    def _add_gradients(self, batch: Any, part: int) -> dict[str, Tensor]:
        """One batch's passes. Returns its share of the step's `loss`, and every scalar under its name in the logs."""
        with self.autocast():
            scalars = self.losses(batch, part)
        scalars = send_to_device(scalars, self.model.subject.device)  # the subject may lie on several
        weights = self.loss_weights()
        weighted = [weights[name] * value for name, value in scalars.items() if name in weights]
        loss = torch.stack(weighted).sum() / self.args.gradient_accumulation_steps
        self.accelerator.backward(loss)
        self.after_backward()
        logged = {f"{name}_loss" if name in weights else name: value for name, value in scalars.items()}
        return {name: value.detach().float() for name, value in (logged | {"loss": loss}).items()}

    def note_figures(self, scalars: dict[str, Tensor]) -> None:
        for name, value in scalars.items():
            self._totals[name] = self._totals.get(name, 0) + value
        self._counted += 1

    def _average_gradients(self) -> None:
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        vector_to_parameters(self.accelerator.reduce(parameters_to_vector(gradients), "mean"), gradients)

    def floating_point_ops(self, inputs: Any) -> int:
        """transformers' estimate walks every parameter at each step, and fits neither method."""
        return 0

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if logs.keys() & {"loss", "train_loss"} and self._counted:
            means = self.accelerator.reduce(torch.stack(list(self._totals.values())) / self._counted, "mean")
            figures = dict(zip(self._totals, means.tolist(), strict=True))
            logs |= figures if "loss" in logs else {}
            self._totals, self._counted = {}, 0
            if broken := [name for name, value in figures.items() if not math.isfinite(value)]:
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
        if self.is_in_train:
            self._note_stream(all_ranks=True)
        self._fast.close()
        with torch.random.fork_rng(devices=[]):
            model.eval()
            figures = self.measure(corpus)
        model.run = Run(model.run.stages, figures, corpus.provenance())
        if self.is_in_train:
            self._fast.enter_context(self.fast_path.applied(model.networks()))
        figures = flatten(figures) | {"runtime": round(time.perf_counter() - start, 2)}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in figures.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics
