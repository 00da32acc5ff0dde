"""How alike words are, going by the subject's own embeddings."""

import functools
from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from unweave.core.data.chat import ChatFormat
from unweave.core.subject.language_model import Subject


class Meanings:
    """Unit vectors, whose products are cosines. They join a token's centred input and output embeddings."""

    def __init__(self, subject: Subject, chat: ChatFormat) -> None:
        self.subject, self.chat = subject, chat

    @functools.cached_property
    def _tables(self) -> list[tuple[Tensor, Tensor]]:
        weights = self.subject.net.get_input_embeddings().weight, self.subject.head.layer.weight
        distinct = {weight.data_ptr(): weight.detach() for weight in weights}.values()
        return [(weight, weight.mean(0, dtype=torch.float32).cpu()) for weight in distinct]

    def of_ids(self, ids: Int[Tensor, " tokens"]) -> Float[Tensor, "tokens width"]:
        sides = [F.normalize(weight[ids].float().cpu() - mean, dim=1) for weight, mean in self._tables]
        return F.normalize(torch.cat(sides, 1), dim=1)

    def of_words(self, words: Sequence[str]) -> Float[Tensor, "words width"]:
        """A word of several tokens gets their mean."""
        rows = self.chat.encode([f" {word.strip()}" for word in words])
        owners = torch.repeat_interleave(torch.tensor([len(row) for row in rows]))
        vectors = self.of_ids(torch.tensor([id for row in rows for id in row], dtype=torch.long))
        return F.normalize(vectors.new_zeros(len(rows), vectors.shape[1]).index_add(0, owners, vectors), dim=1)
