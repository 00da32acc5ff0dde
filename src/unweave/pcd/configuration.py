"""What rebuilds a PCD."""

from typing import Any, ClassVar, Literal

from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.settings import setting
from unweave.core.subject.language_model import Subject

TemplateTokens = Literal["before", "after", "both", "none"]


class PCDConfig(UnweaveConfig):
    """Fields left as None are set from the subject when the model is built."""

    model_type = "unweave_pcd"
    format_1_fields: ClassVar[dict[str, Any]] = {"context_concepts": 0, "template_tokens": "after"}

    read_layer: int | None = setting(None, "The block whose input is read. Default: the middle.", at_least=0)
    write_layer: int = setting(0, "The decoder block whose input the concepts replace.", at_least=0)
    num_concepts: int | None = setting(None, "Default: 8 times the subject's width.", at_least=1)
    context_concepts: int | None = setting(
        None, "How many of them, at the end, `context_rows` fits to the context. Default: a third.", at_least=0
    )
    template_tokens: TemplateTokens = setting(
        "before", "Which of the chat template's tokens around a turn are read. Those before it hold the context."
    )
    k: int = setting(16, "Concepts active at each token.", at_least=1)
    bottleneck: bool = setting(True, "Off, the decoder reads the activations themselves (LatentQA).")
    normalize: bool = setting(
        True,
        "Standardise each dimension of the activations and scale each token to unit RMS, and give a' the write "
        "layer's mean and deviation. Off, both are raw, as in the paper.",
    )
    lora_rank: int = setting(16, "The rank of the decoder's LoRA.", at_least=1)
    lora_alpha: float = setting(32.0, "The LoRA is scaled by lora_alpha / lora_rank.", at_least=0)
    lora_dropout: float = setting(0.0, "Dropout on the LoRA's input.", at_least=0, at_most=1)
    lora_modules: list[str] | None = setting(None, "Patterns of the matrices to adapt. Default: all in blocks.")

    def fit_to(self, subject: Subject) -> None:
        """Fill in the defaults, and refuse what this subject can't give."""
        self.read_layer = subject.num_layers // 2 if self.read_layer is None else self.read_layer
        self.num_concepts = self.num_concepts or 8 * subject.width
        for name, last in (("read_layer", subject.num_layers), ("write_layer", subject.num_layers - 1)):
            if getattr(self, name) > last:
                raise ValueError(f"{name} is {getattr(self, name)}, but for this subject it is at most {last}.")
        if self.k > self.num_concepts:
            raise ValueError(f"k is {self.k}, more than the {self.num_concepts} concepts.")
        spare = self.num_concepts - self.k if self.bottleneck else 0
        if self.context_concepts is None:
            self.context_concepts = min(self.num_concepts // 3, spare)
        if self.context_concepts > spare:
            raise ValueError(
                f"context_concepts is {self.context_concepts}, but at most {spare} fit: they need the bottleneck, "
                "and must leave k concepts for the words."
            )
