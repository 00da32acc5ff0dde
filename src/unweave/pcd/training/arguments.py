"""What changes a PCD run. The stages of training are presets over these fields."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from unweave.core.settings import refuse_unknown, setting
from unweave.core.training.arguments import UnweaveTrainingArguments
from unweave.pcd.questions.tasks import TASKS

EVAL_ROWS = 120
MIX = (
    {"hint": 3, "hidden_attribute": 6, "goal": 1.5, "instruction": 0.3, "before": 0.1}
    | {"stated_attribute": 1, "topic": 0.3, "repeat": 0.1, "next": 0.2, "reply": 0.3}
    | {"negation": 1.2, "other_person": 1.2, "correction": 1.2, "ruled_out": 0.7, "two_facts": 0.8}
    | {"earlier_turn": 1, "implied": 0.5, "absent": 2.5, "yes_or_no": 0.8}
)
STAGES: dict[str, dict[str, Any]] = {
    "pretrain": {},
    "recall": {"window_share": 0.25, "tasks": MIX},
    "finetune": {"window_share": 0.5, "freeze_encoder": True, "learning_rate": 3e-4, "tasks": {"questions": 20} | MIX},
}


@dataclass
class PCDTrainingArguments(UnweaveTrainingArguments):
    per_device_train_batch_size: int = setting(16, "Rows in each device's batch.", at_least=1)
    per_device_eval_batch_size: int = setting(32, "Rows in an evaluation batch.", at_least=1)
    learning_rate: float = setting(1e-3, "The peak learning rate.", at_least=0)
    warmup_steps: float = setting(0.03, "Steps of warm-up or, below 1, their share of the run.", at_least=0)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", at_least=0)

    prefix_length: int = setting(16, "Tokens that only the subject sees.", at_least=0)
    middle_length: int = setting(16, "Tokens whose activations are encoded.", at_least=1)
    suffix_length: int = setting(16, "Tokens that the decoder predicts.", at_least=1)

    revival_weight: float = setting(1e-4, "ε, the weight of the loss that revives dead concepts.", at_least=0)
    revival_k: int = setting(500, "k_aux: how many dead concepts each token pulls on.", at_least=1)
    dead_after_tokens: int = setting(1_000_000, "A concept idle for this many tokens is dead.", at_least=1)
    encoder_warmup_tokens: int | None = setting(
        None,
        "Tokens on which a new encoder learns to imitate the write layer. Default: a quarter of the run's.",
        at_least=0,
    )
    context_rows: int | None = setting(
        None,
        "Hidden words from which the context concepts are fitted, once. Default: with recall tasks, twice the "
        "run's rows, up to 32,768.",
        at_least=0,
    )
    encoder_lr_scale: float = setting(0.3, "The encoder's learning rate, relative to the LoRA's.", at_least=0)
    freeze_encoder: bool = setting(False, "Train the decoder alone.")

    window_share: float = setting(1.0, "The share of a batch that is pretraining windows.", at_least=0, at_most=1)
    tasks: dict[str, float] | None = setting(None, f"{{task: weight}} for the rest, from: {', '.join(TASKS)}.")
    questions: str | None = setting(None, "The `questions` task's rows: a Hub id, a file or a folder.")
    bank: str | None = setting(None, "Your own attribute bank, in YAML or JSON.")
    eval_questions: str | None = setting(None, "Held-out questions, or `bank`. Default: `questions`, or else the bank.")
    question_split: Literal["validation", "test"] = setting("validation", "Which of their splits to use.")
    eval_rows: int | None = setting(
        None, f"The most held-out questions in a group. Default: {EVAL_ROWS}, or all of `eval_questions`.", at_least=2
    )
    eval_groups: list[str] | None = setting(None, "Evaluate only these groups, such as hidden/held_out.")
    probe_rows: int | None = setting(
        None, "Rows that each linear probe is fitted on. Default: 16 times the width. 0 leaves it out.", at_least=0
    )

    def __post_init__(self) -> None:
        refuse_unknown(self.tasks or (), TASKS, "task")
        self.tasks = {name: weight for name, weight in (self.tasks or {}).items() if weight} or None
        if self.tasks and min(self.tasks.values()) < 0:
            raise ValueError("A task's weight can't be negative.")
        if self.tasks and "questions" not in self.tasks:
            self.eval_questions = self.eval_questions or "bank"
        super().__post_init__()
        if bool(self.tasks) != (self.window_rows < self.per_device_train_batch_size):
            raise ValueError(
                f"window_share={self.window_share} makes {self.window_rows} of {self.per_device_train_batch_size} rows "
                "windows. The rest need `tasks`, and `tasks` needs some rows."
            )

    @property
    def window_rows(self) -> int:
        return round(self.window_share * self.per_device_train_batch_size)

    @classmethod
    def for_stage(cls, stage: Literal["pretrain", "recall", "finetune"], **settings: Any) -> Self:
        refuse_unknown([stage], STAGES, "stage")
        return cls(**STAGES[stage] | settings)
