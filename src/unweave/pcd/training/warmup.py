"""Starting an encoder: its statistics, and a warm-up that needs no decoder.

A random encoder sends noise, and a small budget goes on teaching the decoder a code for it. The decoder can
already read the subject's own stream at the write layer, so the warm-up fits a' to that.
"""

import math
from collections.abc import Iterator

import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from unweave.core.fast.path import measuring
from unweave.core.subject.outliers import is_usual
from unweave.pcd.encoder import ConceptEncoder
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

CALIBRATION_TOKENS = 8192
PASSES, BATCH, LEARNING_RATE = 8, 512, 3e-3
# Rare tokens carry most of the meaning and little of the loss, so some of the text is swapped for random ones.
RANDOM_TOKEN_SHARE = 0.15
OUT_OF_REACH = 1e4  # a bias that keeps a concept out of every top k


def start_encoder(
    model: PCD,
    windows: Iterator[Int[Tensor, "batch seq"]],
    header: int,
    warmup_tokens: int,
    bf16: bool | None,
    spare_context: bool = False,
) -> None:
    """With `spare_context`, the context concepts take no part, since they are about to be overwritten."""
    warmup_tokens = warmup_tokens if model.config.bottleneck else 0
    with measuring([model.subject], bf16):
        model.encoder.calibrate(*_collect(model, windows, header, CALIBRATION_TOKENS, 0.0))
        if warmup_tokens:
            _fit(model.encoder, *_collect(model, windows, header, warmup_tokens, RANDOM_TOKEN_SHARE), spare_context)


@torch.no_grad()
def _collect(
    model: PCD, windows: Iterator[Tensor], header: int, tokens: int, random_share: float
) -> tuple[Float[Tensor, "tokens width"], Float[Tensor, "tokens width"]]:
    """The stream at the read and at the write layer, without special tokens and attention sinks."""
    subject, layers = model.subject, (model.config.read_layer, model.config.write_layer)
    special = model.special_ids()
    vocabulary = len(model.tokenizer) if model.tokenizer else subject.vocab_size
    streams: dict[int, Tensor] = {}
    reads, writes, seen = [], [], 0

    def keep(stream: Tensor) -> Tensor:
        streams[min(layers)] = stream
        return stream

    progress = tqdm(desc="Reading activations", total=tokens, unit="token", leave=False)
    while seen < tokens:
        ids = next(windows)
        text = (torch.arange(ids.shape[1]) >= max(1, header)).expand(ids.shape)
        ids = torch.where(text & (torch.rand(ids.shape) < random_share), torch.randint_like(ids, vocabulary), ids)
        with subject.editing(min(layers), keep):
            streams[max(layers)] = subject.residual(max(layers), ids)
        wanted, seen = text & ~torch.isin(ids, special), seen + int(text.sum())
        read, write = (streams[layer].cpu()[wanted] for layer in layers)
        progress.update(int(text.sum()))
        usual = is_usual(read) & is_usual(write)
        reads.append(read[usual].bfloat16())
        writes.append(write[usual].bfloat16())
    progress.close()
    return torch.cat(reads), torch.cat(writes)


def _fit(encoder: ConceptEncoder, reads: Tensor, writes: Tensor, spare_context: bool) -> None:
    """Minimise ‖a' − x‖², in units of each dimension's deviation."""
    steps, device = math.ceil(PASSES * len(reads) / BATCH), encoder.mean.device
    bias = encoder.bias.data[encoder.context]
    bias -= OUT_OF_REACH * spare_context
    optimizer = torch.optim.Adam(encoder.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 3 * (1 - step / steps)))
    reads, writes = reads.to(device), writes.to(device)
    for rows in tqdm(torch.randint(len(reads), (steps, BATCH)).to(device), "Warming up the encoder", leave=False):
        top = encoder(encoder.normalize(reads[rows]))
        error = (encoder.embed(top.indices, top.values) - writes[rows]) / encoder.output_deviation
        error.square().mean().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        torch.clear_autocast_cache()  # it holds the weights as they were before the step
    bias += OUT_OF_REACH * spare_context
