"""What changes a PCD run."""

from dataclasses import dataclass

from unweave.core.arguments import UnweaveTrainingArguments
from unweave.core.settings import setting


@dataclass
class PCDTrainingArguments(UnweaveTrainingArguments):
    per_device_train_batch_size: int = setting(16, "Rows in each device's batch.", at_least=1)
    per_device_eval_batch_size: int = setting(32, "Rows in an evaluation batch.", at_least=2)
    learning_rate: float = setting(1e-3, "The peak learning rate.", at_least=0)
    warmup_steps: float = setting(0.03, "Steps of warm-up or, below 1, their share of the run.", at_least=0)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", at_least=0)

    prefix_length: int = setting(16, "Tokens that only the subject sees.", at_least=0)
    middle_length: int = setting(16, "Tokens whose activations are encoded.", at_least=1)
    suffix_length: int = setting(16, "Tokens that the decoder predicts.", at_least=1)

    revival_weight: float = setting(1e-4, "ε, the weight of the loss that revives dead concepts.", at_least=0)
    revival_k: int = setting(500, "k_aux: how many dead concepts each token pulls on.", at_least=1)
    dead_after_tokens: int = setting(1_000_000, "A concept idle for this many tokens is dead.", at_least=1)
    freeze_encoder: bool = setting(False, "Train the decoder alone.")
