"""The part of the base Trainer that plans a run's data, reads it, and records what was read."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader, IterableDataset

from unweave.core.checkpoint.storage import read_run
from unweave.core.memory import check_memory
from unweave.core.reading.record import ROW_RECORD, TEXT_RECORD, Document, checksums, pack, unpack
from unweave.core.run import RUN_NAME
from unweave.core.training.adapted import AdaptedTrainer
from unweave.core.training.arguments import DEFAULT_STEPS
from unweave.core.training.resume import check_resumable, stage_record


class _Batches(IterableDataset[Any]):
    def __init__(self, make: Callable[[], Iterator[Any]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[Any]:
        return self.make()


class ReadingTrainer(AdaptedTrainer):
    corpus: Any
    # The training arguments that `held_out_metrics` reads, besides those about data.
    eval_settings: tuple[str, ...]
    # What a run was trained with if its record lacks one of these.
    unrecorded_settings: dict[str, Any] = {}
    memory_advice: str

    def trained_rows(self) -> list[Document]:
        """What the run trains on besides its corpus. It is recorded, so that evaluation can leave it out."""
        return []

    def start_windows(self) -> int:
        """How many windows a run reads before its first step."""
        return 0

    def batches(self) -> Iterator[Any]:
        """This rank's endless batches. They depend on the seed alone, never on the global RNG."""
        args = self.args
        windows = self.corpus.batches(
            args.per_device_train_batch_size, self.data_seed, args.process_index, args.world_size
        )
        return ({"input_ids": ids} for ids in windows)

    @property
    def data_seed(self) -> int:
        """Each stage of a model's training reads the data in another order."""
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return seed + 1000 * len(self.model.run.stages[1:])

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

    def _stage(self) -> dict[str, Any]:
        self._plan_steps()
        stage = stage_record(self.args, self.eval_settings) | self.corpus.record()
        return stage | ({ROW_RECORD: pack(checksums(rows))} if (rows := self.trained_rows()) else {})

    def _note_stream(self, all_ranks: bool) -> None:
        """Bring the record of a stream up to the furthest place that has been read."""
        if self.corpus.is_stream:
            stage, own = self.model.run.stages[-1], [self.corpus.record()[TEXT_RECORD]]
            records = [stage.get(TEXT_RECORD, ""), *(gather_object(own) if all_ranks else own)]
            stage[TEXT_RECORD] = max(records, key=lambda record: len(unpack(record)))

    def before_saving(self) -> None:
        self._note_stream(all_ranks=True)

    def check_resumable(self, checkpoint: Path) -> None:
        """Refuse a checkpoint of a run with other settings or other text."""
        check_resumable(checkpoint, self._stage(), self.model, self.unrecorded_settings)
        record = read_run(checkpoint / RUN_NAME).last_stage.get(TEXT_RECORD, "")
        if record and not self.corpus.fits(record):
            raise ValueError(f"Can't resume {checkpoint}: the text that it had read has changed.")

    def check_data(self) -> None:
        """Read the training and held-out data now, so that a fault in either can't cost a finished run."""
        self._stage()
        with self.args.main_process_first(desc="reading held-out data"):
            self.corpus.held_out(self.args.eval_windows)

    def planned_windows(self) -> int:
        """How many windows the run reads."""
        return max(self.args.max_steps * self._rows_in_a_step(), self.start_windows(), 1)

    def _rows_in_a_step(self) -> int:
        args = self.args
        return args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size

    def _plan_steps(self) -> None:
        args, corpus = self.args, self.corpus
        self._check_batch_size()
        with args.main_process_first(desc="reading the dataset"):
            if args.max_steps < 0 and (corpus.is_stream or corpus.is_sampled):
                args.max_steps = DEFAULT_STEPS
            elif args.max_steps < 0:
                steps_in_an_epoch = len(corpus.train_windows) / self._rows_in_a_step()
                args.max_steps = max(1, math.ceil(args.num_train_epochs * steps_in_an_epoch))
            self.corpus = corpus.limited_to(self.planned_windows())
            if not corpus.is_stream:
                self.corpus.train_windows  # noqa: B018

    def _check_batch_size(self) -> None:
        args, subject = self.args, self.model.subject
        tokens = args.per_device_train_batch_size * self.corpus.length
        advice = f"Lower per_device_train_batch_size, {self.memory_advice}."
        kept = 1 if args.checkpoints_blocks else len(subject.blocks)  # a residual stream for each block
        check_memory(2 * tokens * subject.width * kept, "A batch's activations", advice, subject.device)
        check_memory(
            8 * tokens * args.gradient_accumulation_steps, "A step's rows", "Lower gradient_accumulation_steps."
        )
