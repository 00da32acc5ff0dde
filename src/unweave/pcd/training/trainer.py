"""Training a PCD."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from unweave.core.data.corpus import Corpus
from unweave.core.fast.compiling import uncompiled
from unweave.core.fast.path import measuring
from unweave.core.reading.record import Document
from unweave.core.training.trainer import UnweaveTrainer
from unweave.pcd.asking.decoding import make_query
from unweave.pcd.data import Batch, Example, Sizes, collate, window_examples
from unweave.pcd.encoder import Encoded, revival_loss
from unweave.pcd.evaluation.metrics import probe_metrics, question_metrics, window_metrics
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.rows import Question, as_document, load_questions
from unweave.pcd.questions.tasks import RECALL_TASKS, TEXT_QUESTIONS, Tasks, question_example, task_batches
from unweave.pcd.training.arguments import PCDTrainingArguments
from unweave.pcd.training.context import start_context
from unweave.pcd.training.held_out import held_out_questions
from unweave.pcd.training.warmup import start_encoder

# The default warm-up is skipped where it would be too short to help, and holds at most 1 GB of activations.
LEAST_WARMUP_TOKENS, MOST_WARMUP_VALUES = 16_384, 2**28
# The context map has width² numbers to fit, so by default it waits for a run with so many rows for each dimension.
LEAST_CONTEXT_ROWS_PER_DIMENSION, MOST_CONTEXT_ROWS = 4, 32_768
SIZING_BATCHES, SIZE_MULTIPLE = 64, 8


class PCDTrainer(UnweaveTrainer):
    """Trains on pretraining windows, on questions, or on both. `questions` may be rows in memory."""

    args_class = PCDTrainingArguments
    eval_settings = (
        *("prefix_length", "middle_length", "suffix_length", "eval_windows", "per_device_eval_batch_size", "bf16"),
        *("eval_questions", "question_split", "eval_rows", "eval_groups", "probe_rows", "questions", "bank"),
    )
    compile_above = 4e13
    compile_blocks = True
    memory_advice = "or load the subject in 4 bits (--load_in_4bit)"

    def __init__(self, *args: Any, questions: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.questions = self.args.questions if questions is None else questions
        if self.questions is not None and "questions" not in (self.args.tasks or ()):
            raise ValueError('Questions were given, but `tasks` has no weight for them. Use the "finetune" stage.')
        if self.questions is None and "questions" in (self.args.tasks or ()):
            raise ValueError("Give `questions`: your own rows, or a dataset from `unweave pcd synthsys`.")

    # Data.

    @staticmethod
    def make_corpus(model: PCD, args: PCDTrainingArguments, train: Any = None, held_out: Any = None) -> Corpus:
        length = args.prefix_length + args.middle_length + args.suffix_length
        return Corpus(model, args, length, model.header, train, held_out)

    def check_data(self) -> None:
        super().check_data()
        self._context_rows()
        for row in held_out_questions(self.model, self.args, self.questions):
            make_query(self.model, row.messages, row.question, row.choices, row.span)
        next(self.batches())

    @functools.cached_property
    def _given_rows(self) -> list[Question]:
        return [] if self.questions is None else load_questions(self.questions, "train", encoding=self.args.encoding)

    def trained_rows(self) -> list[Document]:
        return [as_document(row) for row in self._given_rows]

    def start_windows(self) -> int:
        return (self.args.encoder_warmup_tokens or 0) // self.corpus.length

    @functools.cached_property
    def _given_examples(self) -> list[Example]:
        rows = self._given_rows
        examples = [question_example(self.model.chat, row, self.model.config.template_tokens) for row in rows]
        for row, example in zip(rows, examples, strict=True):
            longest = max(example.span.stop, len(example.span) + len(example.prompt) + len(example.answer))
            self.model.subject.check_length(longest, f"The row that asks {row.question!r:.60}")
        return examples

    @functools.cached_property
    def _tasks(self) -> Tasks:
        return Tasks(self.model.chat, load_bank(self.args.bank), "train", self.model.config.template_tokens)

    def _examples(self, windows: Tensor) -> list[Example]:
        return window_examples(windows, self.args.middle_length, self.args.suffix_length)

    def batches(self) -> Iterator[dict[str, Batch]]:
        args = self.args
        streams: dict[str, Iterator[list[Example]]] = {}
        if args.window_rows:
            shard = self.corpus.batches(args.window_rows, self.data_seed, args.process_index, args.world_size)
            streams["suffix"] = map(self._examples, shard)
        if args.tasks:
            streams["answer"] = self._task_batches()
        sizes = dict.fromkeys(streams, Sizes())
        pads = self.is_static and args.tasks
        if pads:  # questions get the shape of the largest so far, which soon stops growing
            for rows in itertools.islice(self._task_batches(), SIZING_BATCHES):
                sizes["answer"] = sizes["answer"].fitting(rows, SIZE_MULTIPLE)
        for parts in zip(*streams.values(), strict=True):
            named = dict(zip(streams, parts, strict=True))
            if pads:
                sizes["answer"] = sizes["answer"].fitting(named["answer"], SIZE_MULTIPLE)
            yield {name: collate(rows, self.model.start_id, sizes[name]) for name, rows in named.items()}

    def _task_batches(self) -> Iterator[list[Example]]:
        """Every rank draws a whole step's rows and takes its share, so the split into batches changes nothing."""
        args, size = self.args, self.args.per_device_train_batch_size - self.args.window_rows
        parts = args.world_size * args.gradient_accumulation_steps
        texts = self.corpus.batches(64, self.data_seed + 1) if set(args.tasks) & set(TEXT_QUESTIONS) else ()
        windows = itertools.chain.from_iterable(map(self._examples, texts))
        for rows in task_batches(self._tasks, args.tasks, self._given_examples, windows, size * parts, self.data_seed):
            for part in range(args.process_index, parts, args.world_size):
                yield rows[part * size : (part + 1) * size]

    # Training.

    def start_run(self, resuming: bool) -> None:
        model, encoder = self.model, self.model.encoder
        self._trains_encoder = model.config.bottleneck and not self.args.freeze_encoder
        self._special = model.special_ids().to(encoder.mean.device)
        # What this step's batches have added: each concept's firings, then the number of tokens.
        self._activity = encoder.mean.new_zeros(len(encoder.idle_tokens) + 1)
        encoder.requires_grad_(model.config.bottleneck)
        if not resuming:
            self._start_concepts()
        encoder.requires_grad_(self._trains_encoder)

    def _start_concepts(self) -> None:
        """Every rank uses the same windows and seed, so all agree without talking."""
        model, encoder, rows = self.model, self.model.encoder, self._context_rows()
        windows = self.corpus.batches(32, self.data_seed)
        if not encoder.calibrated:
            start_encoder(model, windows, len(self.corpus.header), self._warmup_tokens(), self.args.bf16, rows > 0)
        if rows:
            start_context(model, self._tasks, torch.cat([*itertools.islice(windows, 4)]), rows, self.args.bf16)

    def _context_rows(self) -> int:
        args, config = self.args, self.model.config
        can_start = config.context_concepts and config.template_tokens in ("before", "both")
        if args.context_rows and not can_start:
            raise ValueError('context_rows needs context_concepts above 0, and template_tokens "before" or "both".')
        if not can_start or self.model.encoder.context_started:
            return 0
        if args.context_rows is not None:
            return args.context_rows
        wanted = not args.freeze_encoder and set(args.tasks or ()) & set(RECALL_TASKS)
        rows = min(2 * self.planned_windows(), MOST_CONTEXT_ROWS) if wanted else 0
        return rows if rows >= LEAST_CONTEXT_ROWS_PER_DIMENSION * self.model.subject.width else 0

    def _warmup_tokens(self) -> int:
        if self.args.encoder_warmup_tokens is not None:
            return self.args.encoder_warmup_tokens
        tokens = self.planned_windows() * self.corpus.length // 4
        return 0 if tokens < LEAST_WARMUP_TOKENS else min(tokens, MOST_WARMUP_VALUES // self.model.subject.width)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new:
            encoder = set(self.model.encoder.parameters())
            for group in list(optimizer.param_groups):
                if own := [weight for weight in group["params"] if weight in encoder]:
                    group["params"] = [weight for weight in group["params"] if weight not in encoder]
                    optimizer.add_param_group(group | {"params": own, "lr": group["lr"] * self.args.encoder_lr_scale})
        return optimizer

    def _plain_tokens(self, batch: Batch) -> Tensor:
        """The tokens read that count towards statistics: no padding, and no special tokens."""
        ids = batch["input_ids"].gather(1, batch["read_positions"])
        return batch["read_mask"] & (ids[..., None] != self._special).all(-1)

    def loss_weights(self) -> dict[str, float]:
        share = self.args.window_rows / self.args.per_device_train_batch_size
        return {"suffix": share, "answer": 1 - share, "revival": self.args.revival_weight}

    def losses(self, batch: dict[str, Batch], part: int) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        concepts: dict[str, Any] = {}
        for name, rows in batch.items():
            with contextlib.nullcontext() if name == "suffix" or self.is_static else uncompiled():
                losses[name], concepts[name] = self.model.batch_loss(rows)
        if self._trains_encoder:
            dead, shares = self.model.encoder.idle_tokens >= self.args.dead_after_tokens, self.loss_weights()
            dead &= ~self.model.encoder.is_context()  # they fire at a template token, which is not counted
            revivals = [shares[name] * self._revival(concepts[name], batch[name], dead) for name in batch]
            losses |= {"revival": torch.stack(revivals).sum(), "dead_fraction": dead.float().mean()}
        return losses

    def _revival(self, concepts: Encoded, batch: Batch, dead: Tensor) -> Tensor:
        """Count the batch's firings, and return its revival loss, averaged within each row and then over rows."""
        counts = self._plain_tokens(batch).float()
        firings = counts[..., None].expand_as(concepts.indices)
        self._activity.index_add_(0, concepts.indices.flatten(), firings.flatten())
        self._activity[-1] += counts.sum()
        per_token = revival_loss(concepts.alignments, dead, self.args.revival_k)
        return ((per_token * counts).sum(1) / counts.sum(1).clamp(min=1)).mean()

    def finish_gradients(self) -> None:
        """Context concepts keep their fit: a step's noise is larger than the faint signal that they read."""
        is_context = self.model.encoder.is_context()
        for weight in self.model.encoder.parameters():
            if weight.grad is not None:
                weight.grad.masked_fill_(is_context.view(-1, *[1] * (weight.ndim - 1)), 0)

    def finish_step(self) -> None:
        """A concept that fired on any rank, in any of the step's batches, is alive on all."""
        activity = self.accelerator.reduce(self._activity, "sum")
        self.model.encoder.idle_tokens.add_(activity[-1].long()).masked_fill_(activity[:-1] > 0, 0)
        self._activity.zero_()

    # Evaluation.

    def measure(self, corpus: Corpus) -> dict[str, Any]:
        return self.held_out_metrics(self.model, self.args, corpus, self.questions)

    @staticmethod
    def held_out_metrics(
        model: PCD, args: PCDTrainingArguments, corpus: Corpus, questions: Any = None
    ) -> dict[str, Any]:
        windows, rows = corpus.held_out(args.eval_windows), held_out_questions(model, args, questions)
        size = args.per_device_eval_batch_size
        with measuring(model.networks(), args.bf16):
            metrics: dict[str, Any] = window_metrics(model, windows, args.middle_length, args.suffix_length, size)
            metrics |= question_metrics(model, rows, size) if rows else {}
            if rows and args.probe_rows != 0:
                tasks = Tasks(model.chat, load_bank(args.bank))
                for group, accuracy in probe_metrics(model, tasks, rows, args.probe_rows).items():
                    metrics["groups"][group]["probe"] = accuracy
        return metrics
