"""Held-out figures of a pretrained PCD."""

import torch
from jaxtyping import Int
from torch import Tensor

from unweave.pcd.data import collate, window_examples
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD


@torch.no_grad()
def window_metrics(
    model: PCD, windows: Int[Tensor, "windows seq"], middle: int, suffix: int, batch_size: int
) -> dict[str, float]:
    """The suffix loss with each row's own concepts and with another row's, and the share of concepts used."""
    if len(windows) < 2:
        raise ValueError("Evaluation needs two held-out windows. Add text, or give `eval_dataset`.")
    batches = [
        collate(window_examples(part, middle, suffix), model.start_id) for part in windows.split(batch_size)
    ]
    fired = torch.zeros_like(model.encoder.idle_tokens, dtype=torch.bool)
    parts = []
    for batch in batches:
        vectors, concepts = model.encode(model.read(batch["input_ids"], batch["read_positions"]))
        parts.append(vectors)
        if concepts is not None:
            fired[concepts.indices] = True

    def loss(vectors: Tensor) -> float:
        pairs = zip(vectors.split(batch_size), batches, strict=True)
        return sum(float(model.answer_loss(part, batch)) * len(part) for part, batch in pairs) / len(windows)

    own = torch.cat(parts)
    metrics = {"suffix_loss": loss(own), "suffix_loss_shuffled": loss(own.roll(1, 0))}
    if model.config.bottleneck:
        metrics["alive_fraction"] = float(fired.float().mean())
    return metrics | {"windows": len(windows)}
