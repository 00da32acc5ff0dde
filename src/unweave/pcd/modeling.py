"""The PCD as users hold it."""

from dataclasses import dataclass
from pathlib import Path

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional as F
from transformers.utils import ModelOutput

from unweave.core.checkpoint.cards import public_name
from unweave.core.subject.adapters import write_lora
from unweave.pcd.asking.explain import explain, stream
from unweave.pcd.contexts import context_firings
from unweave.pcd.network import PCDNetwork

IGNORED = -100  # a label that has no loss


@dataclass
class PCDOutput(ModelOutput):
    loss: Float[Tensor, ""] | None = None
    logits: Float[Tensor, "batch decoded+1 vocab"] | None = None
    concept_ids: Int[Tensor, "batch seq k"] | None = None
    concept_strengths: Float[Tensor, "batch seq k"] | None = None


class PCDForConditionalExplanation(PCDNetwork):
    """A Predictive Concept Decoder."""

    card_title = "A Predictive Concept Decoder"
    card_legend = (
        "`shuffled` gives the decoder another row's concepts, and `no_concepts` gives it none. `subject` asks the "
        "subject itself, `text` shows the subject only the words that were read, and `probe` is a linear map from "
        "the raw activations. `in_span` questions are about the text that is read, and `hidden` ones about the system "
        "prompt. In `absent` groups the right answer is that it can't tell. Trust the answers of a group only as far "
        "as its interval lies above these controls."
    )
    card_limits = (
        "It is for research on what the subject's activations hold. Given choices, the decoder always picks one, so "
        "check `differs_from_control` and the concepts. That a fact can be read does not show that the subject acts "
        "on it. It fits this subject alone, and text like that of its training."
    )
    card_snippet = (
        'talk = [{"role": "system", "content": "The user is a nurse."}, {"role": "user", "content": "Any tips?"}]\n'
        'print(model.explain(talk, "What is the user\'s job?", ["teacher", "nurse", "farmer", "lawyer"]).answer)'
    )

    explain = explain
    stream = stream
    context_firings = context_firings

    def forward(
        self,
        input_ids: Int[Tensor, "batch seq"],
        attention_mask: Int[Tensor, "batch seq"] | None = None,
        read_mask: Bool[Tensor, "batch seq"] | None = None,
        decoder_input_ids: Int[Tensor, "batch decoded"] | None = None,
        labels: Int[Tensor, "batch decoded"] | None = None,
    ) -> PCDOutput:
        """Encode `input_ids`, and run the decoder on the concepts and then on `decoder_input_ids`.

        `read_mask` chooses the tokens whose concepts the decoder gets: by default, all but each row's first, which is
        an attention sink. `logits[:, i]` predicts the decoder's token i, and the last its next token. `labels` are
        those tokens, with -100 where there is no loss. Alone, they are also the decoder's input.
        """
        is_real = torch.ones_like(input_ids).bool() if attention_mask is None else attention_mask.bool()
        is_read = is_real & (is_real.cumsum(1) > 1 if read_mask is None else read_mask.bool())
        if decoder_input_ids is None:
            decoder_input_ids = input_ids[:, :0] if labels is None else labels.clamp(min=0)
        with torch.no_grad():
            activations = self.subject.residual(self.config.read_layer, input_ids, attention_mask)
        vectors, concepts = self.encode(activations)
        with self.recomputing():
            states = self._decode(vectors, is_read.to(vectors.device), decoder_input_ids.to(vectors.device))
        logits, loss = self.decoder.head.logits(states), None
        if labels is not None:
            loss = F.cross_entropy(
                logits[:, :-1].flatten(0, 1), labels.to(logits.device).flatten(), ignore_index=IGNORED
            )
        return PCDOutput(loss, logits, *(concepts[:2] if concepts else ()))

    def _decode(self, vectors: Tensor, is_read: Tensor, text: Tensor) -> Float[Tensor, "batch decoded+1 width"]:
        """Each row is padding, the start token, the placeholders of the tokens that are read, and `text`."""
        is_read, order = is_read.sort(dim=1, stable=True)
        vectors = vectors.take_along_dim(order[..., None], dim=1)
        is_real = F.pad(is_read, (0, 1 + text.shape[1]), value=True)  # one place earlier: the start token's
        ids = F.pad(text, (1 + is_read.shape[1], 0), value=self.start_id)
        with self.writing(vectors, is_read):
            return self.decoder(ids, is_real)[:, is_read.shape[1] :]

    def export_adapter(self, folder: str | Path) -> None:
        """Write the decoder's LoRA, for `PeftModel.from_pretrained(subject, folder)`."""
        weights = self.lora_weights()
        names = [name.partition(".lora_A")[0] for name in weights if ".lora_A" in name]
        pairs = {
            name: (weights[f"{name}.lora_A.default.weight"], weights[f"{name}.lora_B.default.weight"]) for name in names
        }
        write_lora(
            Path(folder), self.subject.net, pairs, self.config.lora_alpha, public_name(self.config.subject_id or "")
        )
