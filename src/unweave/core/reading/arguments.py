"""The settings that say where text comes from."""

from dataclasses import dataclass

from unweave.core.settings import setting


@dataclass(kw_only=True)
class DataArguments:
    """Where text comes from."""

    dataset: str | None = setting(None, "A Hub id, file, folder or glob. Left out, the subject samples a corpus.")
    eval_dataset: str | None = setting(None, "Held-out text. Left out, some of `dataset` is held out.")
    dataset_config: str | None = setting(None, "The Hub dataset's configuration, such as sample-10BT.")
    eval_dataset_config: str | None = setting(None, "That of `eval_dataset`, if it is another Hub dataset.")
    dataset_split: str = setting("train", "The split of `dataset`.")
    eval_split: str | None = setting(None, "The split of `eval_dataset`: by default validation, test or train.")
    text_column: str | None = setting(None, "The column of text, chats or token ids, if its name doesn't tell.")
    encoding: str | None = setting(None, "Of text files that are not UTF-8, such as cp1252 or utf-16.")
    streaming: bool | None = setting(None, "Read as training goes. By default Hub ids stream and files don't.")
    sample_tokens: int = setting(500_000, "The most tokens that the subject samples.", at_least=1)

    def other_inputs(self) -> list[str | None]:
        """Files of the run that are not text, and so are left out if they lie in the dataset's folder."""
        return [getattr(self, name, None) for name in ("questions", "eval_questions", "bank")]
