"""The settings of a run that both methods share."""

from dataclasses import dataclass

import torch
from transformers import TrainingArguments

from unweave.core.settings import check_settings, setting

DEFAULT_STEPS = 1000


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


@dataclass
class UnweaveTrainingArguments(DataArguments, TrainingArguments):
    """`TrainingArguments` with the data settings, and with the fast path on by default."""

    max_steps: int = setting(
        -1,
        f"Left out: `num_train_epochs` of a finite dataset, or {DEFAULT_STEPS} steps of any other. 0: only the start.",
    )
    num_train_epochs: float = setting(1.0, "Passes over a finite dataset, without `max_steps`.", at_least=0)
    eval_windows: int = setting(512, "The most held-out windows to evaluate on.", at_least=1)
    bf16: bool | None = setting(None, "Train in bfloat16. By default, wherever that is faster.")
    torch_compile: bool | None = setting(None, "Compile. By default, on a CPU, for runs long enough to gain.")
    lr_scheduler_type: str = setting("cosine", "The learning-rate schedule.")
    logging_steps: float = setting(50, "Steps between logs.")
    save_total_limit: int | None = setting(2, "How many checkpoints to keep.")
    logging_nan_inf_filter: bool = setting(False, "Keep this off: it hides a broken run, and slows each step.")
    ddp_find_unused_parameters: bool | None = setting(False, "Every parameter is used in every step.")
    ddp_broadcast_buffers: bool | None = setting(False, "The trainers keep their own buffers in step.")

    def __post_init__(self) -> None:
        check_settings(self)
        if self.num_train_epochs == 0 and self.max_steps < 0:
            self.max_steps = 0
        if self.fsdp or self.deepspeed:
            raise ValueError("unweave trains under DDP only. Leave out fsdp and deepspeed.")
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        # The fast path compiles. Left to itself, transformers would compile the whole model.
        wanted = self.torch_compile
        self.compile_backend: str | None = self.torch_compile_backend  # type: ignore[has-type]
        self.compile_mode: str | None = self.torch_compile_mode  # type: ignore[has-type]
        self.torch_compile, self.torch_compile_backend, self.torch_compile_mode = False, None, None
        super().__post_init__()
        self.torch_compile = True if self.compile_backend or self.compile_mode else wanted

    @property
    def checkpoints_blocks(self) -> bool:
        """transformers is renaming this setting."""
        return bool(getattr(self, "activation_checkpointing", None) or self.gradient_checkpointing)

    @property
    def n_gpu(self) -> int:
        """One device for each process: DataParallel would split the counters and the adversary."""
        return min(super().n_gpu, 1)
