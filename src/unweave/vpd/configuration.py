"""What rebuilds a decomposition."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.settings import setting
from unweave.core.subject.names import matching_names

SPARE = 8


class VPDConfig(UnweaveConfig):
    """Fields left as None are set from the subject when the model is built."""

    model_type = "unweave_vpd"
    format_1_fields = {"split_attention": False}

    matrices: list[str] | None = setting(
        None, "Patterns of the matrices to decompose, such as layers.2.mlp or q_proj. Default: all in blocks."
    )
    split_attention: bool = setting(True, "Decompose the queries, keys and values of a fused matrix apart.")
    num_subcomponents: int | dict[str, int] | Literal["neurons"] | None = setting(
        None,
        "C: a number, {pattern: C}, or `neurons` for one for each neuron or head channel. Default: the matrix's "
        f"smaller dimension, plus {SPARE}.",
    )
    init: Literal["local", "exact", "random"] = setting(
        "local",
        "local: training starts with the local fit. exact: with neurons or a random frame, and VU equal to the "
        "matrix. random: with Gaussian vectors, as in the papers.",
    )
    gate: Literal["guided", "size", "transformer", "mlp", "hybrid"] = setting(
        "guided",
        "size: a threshold on each subcomponent's activation. transformer: one over all the matrices' inputs. guided: "
        "their sum. mlp: a small one for each subcomponent. hybrid: that of version 0.2.",
    )
    gate_width: int | None = setting(
        None, "Default: 16 for mlp; a 24th of all the subcomponents, from 128 to 2048, for a transformer.", at_least=1
    )
    gate_layers: int = setting(1, "Blocks in the gate's transformer.", at_least=0)
    gate_heads: int | None = setting(None, "Its heads. Default: one for every 64 of width.", at_least=1)
    gate_causal: bool = setting(True, "Let a token's importances depend on earlier tokens only.")

    def __post_init__(self, **kwargs: Any) -> None:
        if self.subject_fingerprint and str(self.init) == "centred":  # saved in format 1, and started long ago
            self.init = "exact"
        super().__post_init__(**kwargs)

    def sizes(self, shapes: Mapping[str, Sequence[int]], sides: Mapping[str, str]) -> dict[str, int]:
        """C for each matrix. Of the patterns that match it, the last counts."""
        wanted: Any = self.num_subcomponents
        if wanted == "neurons":
            return {name: shape[sides[name] == "input"] for name, shape in shapes.items()}
        sizes = {name: min(shape) + SPARE for name, shape in shapes.items()}
        for pattern, size in ({"*": wanted} if isinstance(wanted, int) else wanted or {}).items():
            names = matching_names(pattern, shapes)
            if not names:
                raise ValueError(f"num_subcomponents names {pattern!r}, which matches none of {list(shapes)}.")
            if size < 1:
                raise ValueError(f"num_subcomponents must be at least 1, not {size}.")
            sizes |= dict.fromkeys(names, size)
        return sizes

    def fit_gate(self, subcomponents: int) -> None:
        if self.gate == "size":
            return
        if self.gate == "mlp":
            self.gate_width = self.gate_width or 16
            return
        self.gate_width = self.gate_width or min(max(subcomponents // (24 * 64) * 64, 128), 2048)
        self.gate_heads = self.gate_heads or max(1, self.gate_width // 64)
        if self.gate_width % (2 * self.gate_heads):
            raise ValueError(
                f"gate_width ({self.gate_width}) must be a multiple of twice gate_heads ({self.gate_heads})."
            )
