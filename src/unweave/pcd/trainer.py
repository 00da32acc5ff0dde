"""Training a PCD."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from unweave.core.corpus import Corpus
from unweave.core.trainer import UnweaveTrainer
from unweave.pcd.arguments import PCDTrainingArguments
from unweave.pcd.data import Batch, collate, window_examples
from unweave.pcd.encoder import Encoded, revival_loss
from unweave.pcd.metrics import window_metrics
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

CALIBRATION_WINDOWS = 128


class PCDTrainer(UnweaveTrainer):
    """Trains the encoder and the decoder to predict each window's suffix from its middle's concepts."""

    args_class = PCDTrainingArguments
    eval_settings = (
        "prefix_length",
        "middle_length",
        "suffix_length",
        "eval_windows",
        "per_device_eval_batch_size",
    )
    compile_above = 4e13
    compile_blocks = True
    memory_advice = "or load the subject in 4 bits (--load_in_4bit)"

    @staticmethod
    def make_corpus(
        model: PCD, args: PCDTrainingArguments, train: Any = None, held_out: Any = None
    ) -> Corpus:
        length = args.prefix_length + args.middle_length + args.suffix_length
        return Corpus(model, args, length, model.chat.header if model.tokenizer else [], train, held_out)

    @staticmethod
    def held_out_metrics(model: PCD, args: PCDTrainingArguments, corpus: Corpus) -> dict[str, float]:
        windows = corpus.held_out(args.eval_windows)
        return window_metrics(
            model, windows, args.middle_length, args.suffix_length, args.per_device_eval_batch_size
        )

    def start_run(self, resuming: bool) -> None:
        model, encoder = self.model, self.model.encoder
        self._trains_encoder = model.config.bottleneck and not self.args.freeze_encoder
        encoder.requires_grad_(self._trains_encoder)
        special = sorted(model.chat.special_ids) if model.tokenizer else []
        self._special = torch.tensor(special, dtype=torch.long, device=encoder.mean.device)
        # What this step's batches have added: each concept's firings, then the number of tokens.
        self._activity = encoder.mean.new_zeros(len(encoder.idle_tokens) + 1)
        if not encoder.calibrated and not resuming:
            self._calibrate()

    @torch.no_grad()
    def _calibrate(self) -> None:
        """Every rank uses the same first windows, so all agree without talking."""
        model, activations, targets = self.model, [], []
        for windows in next(self.corpus.batches(CALIBRATION_WINDOWS, self.data_seed)).split(16):
            batch = self._prepare_inputs(self._collate(windows))
            ids, positions, plain = batch["input_ids"], batch["read_positions"], self._plain_tokens(batch)
            activations.append(model.read(ids, positions)[plain.to(ids.device)])
            norms = model.subject.residual(model.config.write_layer, ids).float().norm(dim=-1).to(ids.device)
            targets.append(norms.gather(1, positions)[plain])
        model.encoder.calibrate(torch.cat(activations), torch.cat(targets).median())

    def _collate(self, windows: Tensor) -> Batch:
        examples = window_examples(windows, self.args.middle_length, self.args.suffix_length)
        return collate(examples, self.model.start_id)

    def _plain_tokens(self, batch: Batch) -> Tensor:
        """The tokens read that count towards statistics: no padding, and no special tokens."""
        ids = batch["input_ids"].gather(1, batch["read_positions"])
        return batch["read_mask"] & (ids[..., None] != self._special).all(-1)

    def batches(self) -> Iterator[dict[str, Batch]]:
        return ({"suffix": self._collate(batch["input_ids"])} for batch in super().batches())

    def loss_weights(self) -> dict[str, float]:
        return {"suffix": 1.0, "revival": self.args.revival_weight}

    def losses(self, model: nn.Module, batch: dict[str, Batch]) -> dict[str, Tensor]:
        outputs = model(batch)
        losses = {name: output.loss for name, output in outputs.items()}
        if self._trains_encoder:
            dead = self.model.encoder.idle_tokens >= self.args.dead_after_tokens
            revivals = [self._revival(output.concepts, batch[name], dead) for name, output in outputs.items()]
            losses |= {"revival": torch.stack(revivals).mean(), "dead_fraction": dead.float().mean()}
        return losses

    def _revival(self, concepts: Encoded, batch: Batch, dead: Tensor) -> Tensor:
        """Count this batch's firings, and return its revival loss: a mean over rows of the mean over tokens."""
        counts = self._plain_tokens(batch).float()
        firings = counts[..., None].expand_as(concepts.indices)
        self._activity.index_add_(0, concepts.indices.flatten(), firings.flatten())
        self._activity[-1] += counts.sum()
        per_token = revival_loss(concepts.alignments, dead, self.args.revival_k)
        return ((per_token * counts).sum(1) / counts.sum(1).clamp(min=1)).mean()

    def finish_step(self) -> None:
        """A concept that fired on any rank, in any of the step's batches, is alive on all."""
        activity = self.accelerator.reduce(self._activity, "sum")
        self.model.encoder.idle_tokens.add_(activity[-1].long()).masked_fill_(activity[:-1] > 0, 0)
        self._activity.zero_()
