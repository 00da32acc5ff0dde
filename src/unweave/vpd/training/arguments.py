"""What changes a VPD run. The published recipes are YAML files over these fields."""

from dataclasses import dataclass
from typing import Literal

from unweave.core.settings import setting
from unweave.core.training.arguments import UnweaveTrainingArguments

DEFAULT_STEPS = 100


@dataclass
class VPDTrainingArguments(UnweaveTrainingArguments):
    max_steps: int = setting(-1, f"Left out: {DEFAULT_STEPS}, or `num_train_epochs` if given. 0: the local fit alone.")
    num_train_epochs: float | None = setting(None, "Passes over a finite dataset, without `max_steps`.", at_least=0)  # type: ignore[assignment]
    per_device_train_batch_size: int = setting(8, "Rows in each device's batch.", at_least=1)
    per_device_eval_batch_size: int = setting(8, "Rows in an evaluation batch.", at_least=1)
    sequence_length: int = setting(64, "Tokens in a row.", at_least=2)
    eval_windows: int = setting(32, "The most held-out rows to evaluate on.", at_least=1)
    eval_pgd_steps: int = setting(20, "Evaluation attacks for 20 steps, then 40, 80 and so on up to this.", at_least=20)

    kl_budget: float | None = setting(
        0.35,
        "Get as sparse as this KL with m = g allows: in nats, or as a share of the KL with all zeros if that is under "
        "1. null: leave the minimality weights and the gate's threshold alone.",
        at_least=1e-6,
    )
    attack_budget: float | None = setting(1.0, "The KL that a 20-step attack may reach. null: any.", at_least=1e-6)
    target_l0: float | None = setting(
        None, "Steer to this L0 instead, and end at or below it, whatever the damage.", at_least=0.01
    )
    fit_tokens: int = setting(16_384, "Tokens from which the local fit takes its statistics.", at_least=1)
    calibration_tokens: int = setting(2048, "Tokens on which the gate's threshold is set.", at_least=1)
    repeat_share: float = setting(0.25, "The share of rows that repeat their opening.", at_least=0, at_most=1)
    head_samples: int = setting(3072, "Estimate the KL in training from so many tokens. 0: from all.", at_least=0)

    learning_rate: float = setting(4e-3, "The peak learning rate.", at_least=0)
    lr_scheduler_type: str = setting("warmup_stable_decay", "The schedule. This one falls over the last third.")
    warmup_steps: float = setting(0.02, "Steps of warm-up or, below 1, their share of the run.", at_least=0)
    muon: bool = setting(True, "Train matrices with Muon. Off, `optim` trains everything.")
    relative_steps: bool = setting(True, "With Muon, scale the steps of U and V by their starting size and shape.")
    token_clip: float = setting(3.0, "Cut each token's gradient to this times its row's median. 0: off.", at_least=0)
    max_grad_norm: float = setting(
        0.0, "Clip the gradient's norm. 0: off, or one matrix's spike mutes all.", at_least=0
    )
    clip_gate: bool = setting(True, "Whether `max_grad_norm` covers the gate as well as U and V.")
    delta_warmup_steps: int = setting(0, "AdamW steps on the Δ loss alone, before training.", at_least=0)
    delta_warmup_lr: float = setting(1e-3, "Their learning rate.", at_least=0)

    use_delta: bool = setting(True, "Mask Δ like a subcomponent that is never important. Off, Δ is dropped.")
    leaky_masks: bool = setting(False, "Give g a real slope of 0.01 below 0, as SPD does.")
    delta_weight: float | None = setting(
        None, "The weight of the papers' Δ loss. Default: keep Δ at 0 instead, wherever C allows.", at_least=0
    )
    stochastic_weight: float = setting(0.0, "The weight of random masks in all matrices.", at_least=0)
    layerwise_weight: float = setting(0.0, "The weight of random masks in one matrix at a time.", at_least=0)
    subset_weight: float = setting(0.0, "The weight of random masks in a random subset.", at_least=0)
    adversarial_weight: float = setting(1.0, "The weight of the adversary's masks.", at_least=0)
    kl_knee: float = setting(3.0, "Train on c·log(1 + KL / c) at each token, with this c. 0: on the KL.", at_least=0)
    size_weight: float = setting(0.005, "The weight of the size of what the gate calls unimportant.", at_least=0)
    importance_weight: float = setting(1e-3, "The weight of importance minimality.", at_least=0)
    frequency_weight: float = setting(0.0, "The weight of frequency minimality.", at_least=0)
    frequency_tokens: int = setting(8192, "N in the frequency loss. 0: the tokens in a batch.", at_least=0)
    p_start: float = setting(1.0, "The exponent of both minimality losses at the start.", at_least=0)
    p_end: float = setting(0.5, "The exponent at the end. It moves linearly.", at_least=0)

    adversary: Literal["persistent", "pgd"] = setting(
        "persistent", "Sources that persist and climb with Adam, or that start afresh and take sign steps."
    )
    adversary_scope: Literal["token", "row"] = setting("token", "Sources for each token, or one set a row.")
    adversary_share: float = setting(0.625, "The share of rows that persistent sources mask.", at_least=0.01, at_most=1)
    shared_share: float = setting(0.0, "The share of those whose tokens share their sources.", at_least=0, at_most=1)
    gated_share: float = setting(0.2, "The share of rows with m = g. The rest get random masks.", at_least=0, at_most=1)
    adversary_steps: int = setting(0, "Ascents before the loss. Persistent sources add one after.", at_least=0)
    adversary_lr: float = setting(0.1, "The adversary's learning rate, or its step size.", at_least=0)
    adversary_warmup: float = setting(0.025, "The share of the run in which that rises.", at_least=0, at_most=1)
    adversary_beta1: float = setting(0.9, "Adam's β₁ for persistent sources.", at_least=0, at_most=1)

    def __post_init__(self) -> None:
        if self.max_steps < 0 and self.num_train_epochs is None:
            self.max_steps = DEFAULT_STEPS
        self.num_train_epochs = 1.0 if self.num_train_epochs is None else self.num_train_epochs
        if self.fp16:
            raise ValueError("The adversary's gradients underflow in fp16. Use bf16, or neither.")
        if not (self.stochastic_weight or self.layerwise_weight or self.subset_weight or self.adversarial_weight):
            raise ValueError("Give a weight to at least one of the stochastic and adversarial losses.")
        if self.target_l0 and not (self.importance_weight or self.frequency_weight):
            raise ValueError("target_l0 scales the minimality weights, so one of them must be above 0.")
        if self.adversarial_weight and self.adversary == "pgd" and not self.adversary_steps:
            raise ValueError("A fresh adversary needs adversary_steps, such as 20.")
        super().__post_init__()

    @property
    def steers_by_budget(self) -> bool:
        return bool(self.kl_budget) and not self.target_l0
