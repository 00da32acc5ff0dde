"""What rebuilds a decomposition."""

from typing import Literal

from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.settings import setting


class VPDConfig(UnweaveConfig):
    """Fields left as None are set from the subject when the model is built."""

    model_type = "unweave_vpd"

    matrices: list[str] | None = setting(
        None, "Patterns of the matrices to decompose, such as layers.2.mlp or q_proj. Default: all in blocks."
    )
    num_subcomponents: int | dict[str, int] | Literal["neurons"] | None = setting(
        None,
        "C: a number, {pattern: C}, or `neurons` for one for each neuron or head channel. Default: twice the "
        "matrix's smaller dimension.",
    )
    init: Literal["centred", "exact", "random"] = setting(
        "centred",
        "exact: start with VU equal to the matrix. centred: the same, and training first gives the mean input a "
        "subcomponent of its own. random: Gaussian vectors, as in the papers.",
    )
    gate: Literal["hybrid", "transformer", "mlp"] = setting(
        "hybrid",
        "transformer: one over all the matrices' inputs. hybrid: that, plus each subcomponent's own activation. "
        "mlp: a small one for each subcomponent.",
    )
    gate_width: int | None = setting(
        None, "Default: 16 for mlp; a 24th of all the subcomponents, from 128 to 2048, for the others.", at_least=1
    )
    gate_layers: int = setting(2, "Blocks in the transformer gate.", at_least=0)
    gate_heads: int | None = setting(None, "Its heads. Default: one for every 64 of width.", at_least=1)
    gate_causal: bool = setting(False, "Let a token's importances depend on earlier tokens only.")

    def fit_gate(self, subcomponents: int) -> None:
        if self.gate == "mlp":
            self.gate_width = self.gate_width or 16
            return
        self.gate_width = self.gate_width or min(max(subcomponents // (24 * 64) * 64, 128), 2048)
        self.gate_heads = self.gate_heads or max(1, self.gate_width // 64)
        if self.gate_width % (2 * self.gate_heads):
            raise ValueError(
                f"gate_width ({self.gate_width}) must be a multiple of twice gate_heads ({self.gate_heads})."
            )
