"""The settings of labelling."""

from dataclasses import dataclass

from unweave.core.reading.arguments import DataArguments
from unweave.core.settings import check_settings, setting
from unweave.interpret.firings import LENGTH


@dataclass
class LabelArguments(DataArguments):
    tokens: int = setting(100_000, "The most tokens to read. No text is read twice.", at_least=LENGTH)
    context_words: int = setting(40_000, "The most words to try as the context of a PCD.", at_least=0)
    batch_size: int = setting(32, "Windows in a batch.", at_least=1)
    max_units: int | None = setting(None, "Have the LLM label only so many live units, drawn at random.", at_least=1)
    detection_texts: int = setting(6, "Firing texts to test a label on, and as many silent ones.", at_least=1)
    seed: int = setting(0, "Decides the samples.", at_least=0)

    def __post_init__(self) -> None:
        check_settings(self)
