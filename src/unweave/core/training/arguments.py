"""The settings of a run that both methods share."""

from dataclasses import dataclass

import torch
from transformers import TrainingArguments

from unweave.core.reading.arguments import DataArguments
from unweave.core.settings import check_settings, setting

DEFAULT_STEPS = 1000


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
    torch_compile: bool | None = setting(None, "Compile. By default, for runs long enough to gain.")
    static_step: bool | None = setting(None, "Record a step once, and replay it. By default, on one CUDA device.")
    compile_whole_step: bool = setting(False, "Compile that step as one graph. It takes minutes, and suits long runs.")
    lr_scheduler_type: str = setting("cosine", "The learning-rate schedule.")
    logging_steps: float = setting(50, "Steps between logs.")
    save_total_limit: int | None = setting(2, "How many checkpoints to keep.")
    logging_nan_inf_filter: bool = setting(False, "Keep this off: it hides a broken run, and slows each step.")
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
        if self.compile_whole_step:
            self.torch_compile = self.static_step = True
        if self.static_step and (self.checkpoints_blocks or self.world_size > 1):
            raise ValueError("static_step needs one process, and no activation_checkpointing.")

    @property
    def checkpoints_blocks(self) -> bool:
        """transformers is renaming this setting."""
        return bool(getattr(self, "activation_checkpointing", None) or self.gradient_checkpointing)

    @property
    def n_gpu(self) -> int:
        """One device for each process: DataParallel would split the counters and the adversary."""
        return min(super().n_gpu, 1)
