"""The PCD's network: the subject's activations become concepts, and a LoRA decoder answers from those alone."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.pytorch_utils import Conv1D

from unweave.core.checkpoint.modeling import Activations, UnweaveModel
from unweave.core.memory import reserve
from unweave.core.subject.distinct import distinct_only
from unweave.core.subject.frozen import Frozen
from unweave.core.subject.probing import check_writable
from unweave.pcd.configuration import PCDConfig
from unweave.pcd.data import Batch
from unweave.pcd.encoder import ConceptEncoder, Encoded

SITE = "concepts"
# Their kernels read `out_proj.weight` directly, so peft refuses to adapt it.
MAMBA_TYPES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


class PCDNetwork(UnweaveModel):
    """The encoder and the decoder. The subject and the decoder share one copy of the weights."""

    config_class = PCDConfig

    def __init__(
        self,
        config: PCDConfig,
        subject: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        stored: int | None = None,
    ) -> None:
        super().__init__(config, subject, tokenizer)
        config.fit_to(self.subject)
        check_writable(self.subject)
        self.decoder = self.subject.twin()
        adapted = self._adapted_matrices()
        self.sizes = {SITE: config.num_concepts} if config.bottleneck and config.num_concepts else {}
        at_least = 2 * self.subject.width * sum(self.sizes.values()) + config.lora_rank * len(adapted)
        reserve(at_least, stored, "Lower num_concepts or lora_rank.")
        self.encoder = ConceptEncoder(config, self.subject.width).to(self.subject.device)
        lora = LoraConfig(
            r=config.lora_rank,
            lora_alpha=config.lora_alpha,
            lora_dropout=config.lora_dropout,
            target_modules=list(adapted),
            fan_in_fan_out=all(isinstance(layer, Conv1D) for layer in adapted.values()),
        )
        inject_adapter_in_model(lora, self.decoder.net)
        for weight in self.lora_weights().values():
            weight.data = weight.data.float()
        self._dropouts = [m for name, m in self.decoder.named_modules() if ".lora_dropout." in name]
        starts = (tokenizer.bos_token_id, tokenizer.eos_token_id) if tokenizer else ()
        self.start_id: int = next((id for id in starts if id is not None), 0)

    def _adapted_matrices(self) -> dict[str, nn.Module]:
        matrices = self.decoder.matrices(self.config.lora_modules)
        if self.config.lora_modules or self.decoder.net.config.model_type not in MAMBA_TYPES:
            return matrices
        return {name: layer for name, layer in matrices.items() if not name.endswith(".out_proj")}

    def train(self, mode: bool = True) -> Any:
        """Only the LoRA's dropout depends on the mode."""
        self.training = mode
        for dropout in self._dropouts:
            dropout.training = mode
        return self

    def lora_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.decoder.net.named_parameters() if ".lora_" in name}

    def own_weights(self) -> dict[str, Tensor]:
        encoder = self.encoder.state_dict(prefix="encoder.", keep_vars=True)
        return encoder | {f"decoder.{name}": weight for name, weight in self.lora_weights().items()}

    def unit_weights(self) -> dict[str, Tensor]:
        """Finetuning leaves these alone, so labels outlast it."""
        return {name: getattr(self.encoder, name) for name in ("weight", "bias", "mean", "deviation")}

    @property
    def header(self) -> list[int]:
        return self.chat.header if self.tokenizer else []

    @torch.no_grad()
    def unit_activations(self, input_ids: Int[Tensor, "batch seq"]) -> dict[str, Activations]:
        """A concept fires where it is among the top k."""
        top = self.encode(self.subject.residual(self.config.read_layer, input_ids))[1]
        if top is None:
            raise ValueError("This PCD has no bottleneck, and so no concepts.")
        places = torch.ones_like(top.indices).nonzero()
        return {
            SITE: Activations(torch.column_stack([places[:, :2], top.indices.flatten()]), top.values.flatten().float())
        }

    def unit_directions(self, batches: Sequence[Tensor]) -> Float[Tensor, "concepts width"]:
        """What each concept gives the decoder."""
        directions = self.encoder.embedding.detach() * self.encoder.output_deviation
        width = self.subject.head.layer.in_features
        return directions if directions.shape[1] == width else directions.new_zeros(len(directions), width)

    def describe(self, concept: int) -> tuple[str | None, float | None]:
        """A concept's label and firing rate, once the model is labelled."""
        unit = self.units.get((SITE, concept))
        return (unit.name, unit.rate) if unit else (None, None)

    def networks(self) -> list[Frozen]:
        return [self.subject, self.decoder]

    @torch.no_grad()
    def read(
        self, input_ids: Int[Tensor, "batch seq"], positions: Int[Tensor, "batch read"]
    ) -> Float[Tensor, "batch read width"]:
        """The subject's residual stream at `read_layer`, at the given positions of right-padded rows."""
        positions = positions.to(self.subject.device)
        needed = torch.arange(input_ids.shape[1], device=positions.device) <= positions.amax(1, keepdim=True)
        with distinct_only(input_ids, needed):
            stream = self.subject.residual(self.config.read_layer, input_ids)
        return stream.take_along_dim(positions.to(stream.device)[..., None], dim=1)

    def encode(self, activations: Float[Tensor, "*tokens width"]) -> tuple[Tensor, Encoded | None]:
        """The vectors that the decoder gets, and the concepts that they are made of."""
        a = self.encoder.normalize(activations)
        if not self.config.bottleneck:
            return self.encoder.bypass(a), None
        concepts = self.encoder(a)
        return self.encoder.embed(concepts.indices, concepts.values), concepts

    def writing(
        self,
        vectors: Float[Tensor, "batch read width"],
        mask: Bool[Tensor, "batch read"],
        starts: Int[Tensor, " batch"] | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        """Put `vectors` in the decoder's placeholders, which begin at `starts` (by default, position 1)."""

        def write(stream: Tensor) -> Tensor:
            first = 1 if starts is None else starts.to(stream.device)[:, None]
            slot = (torch.arange(stream.shape[1], device=stream.device) - first).expand(len(stream), -1)
            nearest = slot.clamp(0, mask.shape[1] - 1)
            filled = (slot == nearest) & mask.to(stream.device).gather(1, nearest)
            written = vectors.to(stream).take_along_dim(nearest[..., None], dim=1)
            return torch.where(filled[..., None], written, stream)

        return self.decoder.editing(self.config.write_layer, write)

    def token_losses(self, vectors: Float[Tensor, "batch read width"], batch: Batch) -> Float[Tensor, " targets"]:
        """−log p_D(s_t | s_<t, a'), for each token of each row's answer."""
        with self.writing(vectors, batch["read_mask"]):
            states = self.decoder(batch["decoder_input_ids"]).flatten(0, 1)
        chosen = states.index_select(0, batch["target_positions"].to(states.device))
        return self.decoder.head.cross_entropy(chosen, batch["target_ids"])

    def answer_loss(self, vectors: Float[Tensor, "batch read width"], batch: Batch) -> Float[Tensor, ""]:
        """L = −(1/n) Σ_t log p_D(s_t | s_<t, a'), averaged over the rows."""
        losses = self.token_losses(vectors, batch)
        return (losses * batch["target_weights"].to(losses.device)).sum()

    def batch_loss(self, batch: Batch) -> tuple[Float[Tensor, ""], Encoded | None]:
        """From text to activations, to concepts, to the decoder's loss. The concepts come with it."""
        vectors, concepts = self.encode(self.read(batch["input_ids"], batch["read_positions"]))
        return self.answer_loss(vectors, batch), concepts
