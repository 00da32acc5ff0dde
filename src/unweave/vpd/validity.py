"""Whether a decomposition keeps its promise: where g = 0, subcomponents can be turned down, and the output stays."""

from collections.abc import Mapping
from typing import Any

MOST_KL = 0.5  # with m = g, and with random masks
MOST_REMOVAL_KL = 0.05
LEAST_INDUCTION_SHARE = 2 / 3
MOST_ATTACKED_KL = 1.5
DENSE_SHARE = 0.25
COLLAPSED_SHARE = 0.8

UNMEASURED = "Not measured: this checkpoint does not record whether it is valid and robust. Run `unweave evaluate`."


def broken_limits(figures: Mapping[str, Any]) -> list[str]:
    """What makes a language model's decomposition invalid."""
    limits = {
        "the KL with m = g": (figures["kl_importance_masked"], MOST_KL),
        "the KL with random masks": (figures["kl_stochastic_masked"], MOST_KL),
        "the KL from removing one unimportant subcomponent": (figures["kl_single_removal"], MOST_REMOVAL_KL),
    }
    broken = [f"{name} is {value:.2g} (limit {limit})" for name, (value, limit) in limits.items() if not value <= limit]
    if "induction" in figures and figures["induction"] < LEAST_INDUCTION_SHARE * figures["induction_subject"]:
        broken.append(f"induction falls from {figures['induction_subject']:.0%} to {figures['induction']:.0%}")
    return broken


def judge(figures: Mapping[str, Any], loss: str) -> dict[str, Any]:
    """The two flags, and a verdict that names the setting to change. The limits are in nats, so a subject that
    outputs vectors gets no flags."""
    sentences, flags = [], {}
    if loss == "kl":
        broken, attacked = broken_limits(figures), figures["kl_pgd20"]
        flags = {"valid": not broken, "robust": attacked <= MOST_ATTACKED_KL}
        if broken:
            sentences.append(f"Not valid: {'; '.join(broken)}. Lower kl_budget, and leave out target_l0.")
        if not flags["robust"]:
            sentences.append(
                f"{'Not' if broken else 'Valid, but not'} robust: a 20-step attack on the unimportant subcomponents "
                f"reaches a KL of {attacked:.2g} (limit {MOST_ATTACKED_KL}). "
                "Lower attack_budget, and leave out target_l0."
            )
        sentences = sentences or ["Valid and robust."]
    sentences += _remarks(figures, loss)
    return flags | {"verdict": " ".join(sentences) or "Sparse and faithful."}


def _remarks(figures: Mapping[str, Any], loss: str) -> list[str]:
    """Rules of thumb. Each loss is judged against that of removing the matrices altogether."""
    removed, remarks = figures[f"{loss}_zero_masked"], []
    if figures[f"{loss}_importance_masked"] > COLLAPSED_SHARE * removed:
        remarks.append("Collapsed: the important subcomponents do little better than none. Lower kl_budget.")
    if figures["l0"] > DENSE_SHARE * figures["subcomponents"]:
        remarks.append("Dense: a token needs over a quarter of the subcomponents. Raise max_steps.")
    if figures[f"{loss}_unmasked"] > 0.1 * removed:
        remarks.append("Unfaithful: the subcomponents do not add up to the subject. Raise num_subcomponents.")
    return remarks


def recorded_verdict(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The flags and the verdict in a checkpoint's held-out figures. A flag that was never measured is None."""
    flags = {name: metrics.get(name) for name in ("valid", "robust")}
    return flags | {"validity": metrics["verdict"] if "valid" in metrics else UNMEASURED}
