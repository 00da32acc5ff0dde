"""What reading and sampling text need of a model."""

from typing import Any, Protocol

from transformers import PreTrainedTokenizerBase

from unweave.core.data.chat import ChatFormat
from unweave.core.run import Run


class TextModel(Protocol):
    subject: Any
    tokenizer: PreTrainedTokenizerBase | None
    stock_tokenizer: str | None
    config: Any
    run: Run

    @property
    def chat(self) -> ChatFormat: ...
