"""What rebuilds a decomposition."""

from typing import Literal

from unweave.core.configuration import UnweaveConfig
from unweave.core.settings import setting


class VPDConfig(UnweaveConfig):
    """Fields left as None are set from the subject when the model is built."""

    model_type = "unweave_vpd"

    matrices: list[str] | None = setting(
        None, "Patterns of the matrices to decompose, such as layers.2.mlp or q_proj. Default: all in blocks."
    )
    num_subcomponents: int | dict[str, int] | None = setting(
        None, "C: one number, or {pattern: C}. Default: one for each of a matrix's neurons or head channels."
    )
    init: Literal["exact", "random"] = setting(
        "exact", "exact: start with VU equal to the matrix. random: Gaussian vectors, as in the papers."
    )
    gate: Literal["transformer", "mlp"] = setting(
        "transformer", "One transformer over all the matrices' inputs, or a small MLP for each subcomponent."
    )
    gate_width: int | None = setting(
        None, "Default: 16 for mlp; twice the subject's width, from 128 to 2048, for transformer.", at_least=1
    )
    gate_layers: int = setting(2, "Blocks in the transformer gate.", at_least=0)
    gate_heads: int | None = setting(None, "Its heads. Default: one for every 64 of width.", at_least=1)
    gate_causal: bool = setting(False, "Let a token's importances depend on earlier tokens only.")

    def fit_gate(self, subject_width: int) -> None:
        if self.gate == "mlp":
            self.gate_width = self.gate_width or 16
            return
        self.gate_width = self.gate_width or min(max(subject_width // 32 * 64, 128), 2048)
        self.gate_heads = self.gate_heads or max(1, self.gate_width // 64)
        if self.gate_width % (2 * self.gate_heads):
            raise ValueError(
                f"gate_width ({self.gate_width}) must be a multiple of twice gate_heads ({self.gate_heads})."
            )
