"""Subjects that map vectors to vectors. A vector counts as a row of one token, and the squared error as its KL."""

import math
import zlib
from collections.abc import Iterator
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from unweave.core.data.corpus import HELD_OUT_SHARE
from unweave.core.reading.arguments import DataArguments
from unweave.core.subject.frozen import Frozen, UnsupportedSubjectError


class SquaredError:
    """Stands where a language model's `Head` does."""

    loss_name = "mse"

    def logits(self, y: Tensor) -> Tensor:
        return y

    def sampled(self, *args: Any) -> Self:
        return self

    def fisher_loss(self, y: Float[Tensor, "*rows width"]) -> Float[Tensor, ""]:
        """A random projection, scaled so that the covariance of its gradients is the error's Hessian."""
        return (y * torch.randn_like(y)).sum() * (2 / y.shape[-1]) ** 0.5

    def target(self, y: Tensor) -> Tensor:
        return y.float()

    def divergence(self, target: Tensor, y: Float[Tensor, "*rows width"]) -> Float[Tensor, " *rows"]:
        return (y.float() - target).square().mean(-1)


class VectorSubject(Frozen):
    """Any module from [..., features] to [..., outputs]. Its first `nn.Linear` must read the input."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.head = SquaredError()
        layers = [layer for layer in self.net.children() for layer in layer.modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise UnsupportedSubjectError(model, "it is not a causal language model, and holds no nn.Linear layer")
        self.features = layers[0].in_features
        self.width = max(layer.in_features for layer in layers)

    def token_shape(self, inputs: Tensor) -> torch.Size:
        return inputs.shape[:-1]

    def trial_input(self) -> Tensor:
        return torch.zeros(2, 1, self.features)

    def forward(self, vectors: Float[Tensor, "*rows features"], attention_mask: None = None) -> Tensor:
        if vectors.shape[-1] != self.features or not vectors.is_floating_point():
            raise ValueError(
                f"The subject reads floating-point vectors of {self.features}, not {tuple(vectors.shape)}."
            )
        return self.net(vectors.to(next(self.net.parameters())))


class VectorCorpus:
    """Serves a trainer as `Corpus` does: from a tensor [rows, features], or from the subject's own `sample`."""

    length, header, is_stream = 1, (), False

    def __init__(self, subject: VectorSubject, args: DataArguments, train: Any = None, held_out: Any = None) -> None:
        self.subject, self.is_sampled = subject, train is None
        if args.dataset or args.eval_dataset or (self.is_sampled and not hasattr(subject.net, "sample")):
            raise ValueError("This subject reads vectors. Give the trainer a tensor of them as `train_dataset`.")
        self.train_windows: Any = self._rows(train)
        self._held_out: Any = self._rows(held_out)
        if train is not None and held_out is None:
            order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
            kept = math.ceil(HELD_OUT_SHARE * len(order))
            self._held_out, self.train_windows = self.train_windows[order].tensor_split([kept])

    def _rows(self, data: Any) -> Any:
        if data is None:
            return None
        try:
            rows = torch.as_tensor(data, dtype=torch.float32)
        except (TypeError, ValueError) as error:
            raise ValueError(f"This subject reads vectors, and the data are not numbers: {error}") from error
        if rows.dim() != 2 or len(rows) < 2 or rows.shape[1] != self.subject.features or not rows.isfinite().all():
            raise ValueError(
                f"Expected finite vectors of shape [2 or more, {self.subject.features}], not {list(rows.shape)}."
            )
        return rows.detach().contiguous()[:, None]

    def limited_to(self, windows: int) -> Self:
        return self

    def provenance(self) -> dict[str, Any]:
        return {}

    def record(self) -> dict[str, Any]:
        if self.is_sampled:
            return {}
        return {"text_checksum": zlib.crc32(self.train_windows.cpu().numpy()), "text": "vectors given in memory"}

    def batches(self, size: int, seed: int, rank: int = 0, ranks: int = 1) -> Iterator[Tensor]:
        """Rows drawn with replacement. Seed 0 of the generator is kept for held-out rows."""
        generator = torch.Generator().manual_seed(1 + seed * ranks + rank)
        while True:
            if self.is_sampled:
                yield self.subject.net.sample(size, generator)[:, None]
            else:
                yield self.train_windows[torch.randint(len(self.train_windows), (size,), generator=generator)]

    def held_out(self, count: int) -> Float[Tensor, "rows 1 features"]:
        if self._held_out is None:
            return self.subject.net.sample(count, torch.Generator().manual_seed(0))[:, None]
        return self._held_out[:count]
