"""The decomposition: a subject whose matrices can be masked, subcomponent by subcomponent and token by token."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import CausalLMOutput

from unweave.core.modeling import UnweaveModel
from unweave.core.settings import refuse_unknown
from unweave.core.speed import compute_dtype, holding
from unweave.core.subject import Subject, UnsupportedSubjectError, matches
from unweave.vpd.components import OVERRIDES, DecomposedLinear, is_plain, masked_linear, unit_sides, weight_of
from unweave.vpd.configuration import VPDConfig
from unweave.vpd.gates import MLPGate, TransformerGate, importance

Masks = Mapping[str, Tensor]
Factors = Mapping[str, tuple[Tensor, Tensor]]


class VPDDecomposition(UnweaveModel):
    """U and V for each decomposed matrix, and the gate that says which subcomponents a token needs."""

    config_class = VPDConfig
    card_title = "A parameter decomposition"
    card_legend = (
        "`l0` counts the subcomponents that a token needs. Each KL is from the subject: with only those, with all, "
        "with none (the control), and under a 20-step attack on the rest."
    )
    card_snippet = (
        'ids = model.tokenizer("The princess lost her crown", return_tensors="pt").input_ids\n'
        "g = model.importances(ids)  # {matrix name: [batch, seq, C]}\n"
        "logits = model(ids, masks=g).logits"
    )
    subject_defaults = {"dtype": torch.float32}  # half precision alone shows up as KL

    def __init__(
        self, config: VPDConfig, subject: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None
    ) -> None:
        super().__init__(config, subject, tokenizer)
        self.masked = self.subject.twin()
        layers = self.masked.matrices(config.matrices)
        if odd := [name for name, layer in layers.items() if not is_plain(layer)]:
            raise UnsupportedSubjectError(subject, f"{odd[0]} is quantised or otherwise not a plain matrix")
        sides = unit_sides(self.masked.matrices(), self.subject.width)
        units = {name: weight_of(layer).shape[sides[name] == "input"] for name, layer in layers.items()}
        self.sizes = _sizes(config.num_subcomponents, units)
        config.matrices, config.num_subcomponents = list(layers), dict(self.sizes)
        config.fit_gate(self.subject.width)

        self.components = {name: DecomposedLinear(name, layers[name], size) for name, size in self.sizes.items()}
        for name, component in self.components.items():
            self.masked.lm.set_submodule(name, component)
            if config.init == "exact":
                component.start_exact(sides[name])
        self.gate = self._make_gate().to(self.subject.device)
        self._check_matrices_are_called()

    def _make_gate(self) -> nn.Module:
        config, sizes = self.config, list(self.sizes.values())
        if config.gate == "mlp":
            return MLPGate(sizes, config.gate_width)
        d_in = sum(len(component.V) for component in self.components.values())
        shape = config.gate_width, config.gate_layers, config.gate_heads, config.gate_causal
        return TransformerGate(d_in, sum(sizes), *shape)

    @torch.no_grad()
    def _check_matrices_are_called(self) -> None:
        try:
            self.clean_pass(torch.zeros(2, 3, dtype=torch.long))
        except (AttributeError, KeyError, RuntimeError) as error:
            reason = f"not every chosen matrix is applied once to each token ({error!r}); choose other `matrices`"
            raise UnsupportedSubjectError(self.subject.lm, reason) from error

    def own_weights(self) -> dict[str, Tensor]:
        factors = {
            f"components.{name}.{key}": getattr(component, key)
            for name, component in self.components.items()
            for key in "UV"
        }
        return factors | self.gate.state_dict(prefix="gate.", keep_vars=True)

    def running(self) -> list[Subject]:
        """Only the twin runs in training. The subject's own matrices stay in full precision, for Δ."""
        return [self.masked]

    def split(self, flat: Float[Tensor, "... total"]) -> dict[str, Tensor]:
        """One value for every subcomponent, by matrix."""
        return dict(zip(self.sizes, flat.split(list(self.sizes.values()), dim=-1), strict=True))

    def deltas(self) -> dict[str, Float[Tensor, "d_out d_in"]]:
        """Δ = W − (VU)ᵀ in float32."""
        with torch.autocast(self.subject.device.type, enabled=False):
            return {
                name: weight_of(self.subject.lm.get_submodule(name)).float() - (part.V @ part.U).T
                for name, part in self.components.items()
            }

    def factors(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each matrix's (V, U), cast once for all the passes of a step."""
        return {
            name: (part.V.to(compute_dtype(part.W)), part.U.to(compute_dtype(part.W)))
            for name, part in self.components.items()
        }

    @torch.no_grad()
    def clean_pass(
        self, input_ids: Int[Tensor, "batch seq"], attention_mask: Tensor | None = None
    ) -> tuple[Float[Tensor, "batch seq width"], list[Tensor]]:
        """The subject's final states, and the input of each decomposed matrix."""
        inputs: dict[str, Tensor] = {}

        def record(part: DecomposedLinear, x: Tensor) -> Tensor:
            if part.name in inputs:
                raise RuntimeError(f"{part.name} is used twice")
            inputs[part.name] = x.reshape(*input_ids.shape, len(part.V))
            return part.layer(x)

        with holding(OVERRIDES, {name: functools.partial(record, part) for name, part in self.components.items()}):
            states = self.masked(input_ids, attention_mask)
        return states, [inputs[name] for name in self.components]

    def gate_values(
        self, inputs: list[Tensor], attention_mask: Tensor | None = None
    ) -> Float[Tensor, "batch seq total"]:
        return self.gate(inputs, [part.V for part in self.components.values()], attention_mask)

    def importances(
        self, input_ids: Int[Tensor, "batch seq"], attention_mask: Tensor | None = None
    ) -> dict[str, Float[Tensor, "batch seq C"]]:
        """How much each token needs each subcomponent, from 0 to 1."""
        _, inputs = self.clean_pass(input_ids, attention_mask)
        return self.split(importance(self.gate_values(inputs, attention_mask)))

    def masked_pass(
        self,
        input_ids: Int[Tensor, "batch seq"],
        masks: Masks,
        delta_masks: Masks,
        factors: Factors,
        attention_mask: Tensor | None = None,
    ) -> Float[Tensor, "batch seq width"]:
        """Final states. A matrix without a mask is left whole, and one without a Δ mask has Δ off."""

        def apply(name: str, x: Tensor) -> Tensor:
            part, (V, U), r = self.components[name], factors[name], delta_masks.get(name)
            tokens = x.reshape(*input_ids.shape, -1)  # some models flatten batch and sequence
            y = masked_linear(tokens, part.W, part.bias, V, U, masks[name].to(V), r if r is None else r.to(V))
            return y.reshape(*x.shape[:-1], -1)

        with holding(OVERRIDES, {name: functools.partial(apply, name) for name in masks}):
            return self.masked(input_ids, attention_mask)

    def forward(
        self,
        input_ids: Int[Tensor, "batch seq"],
        masks: Masks | None = None,
        delta_masks: Masks | None = None,
        attention_mask: Tensor | None = None,
        objective: Callable[[Tensor], Any] | None = None,
    ) -> Any:
        """The logits with subcomponents scaled by `masks` ([batch, seq, C]) and Δ by `delta_masks` ([batch, seq]).

        Without masks they are the subject's own. The trainer passes its `objective` instead, because DDP needs
        all of a step's passes inside one call.
        """
        if objective is not None:
            return objective(input_ids)
        masks, delta_masks = dict(masks or {}), dict(delta_masks or {})
        refuse_unknown([*masks, *delta_masks], self.sizes, "matrix")
        for name in delta_masks:
            masks.setdefault(name, torch.ones(self.sizes[name]))
            delta_masks[name] = _broadcast(delta_masks[name], input_ids.shape, f"The Δ mask of {name}")
        for name, mask in masks.items():
            masks[name] = _broadcast(mask, (*input_ids.shape, self.sizes[name]), f"The mask of {name}")
        states = self.masked_pass(input_ids, masks, delta_masks, self.factors() if masks else {}, attention_mask)
        return CausalLMOutput(logits=self.subject.head.logits(states))


def _broadcast(mask: Tensor, shape: tuple[int, ...], what: str) -> Tensor:
    try:
        return mask.expand(shape)
    except RuntimeError:
        raise ValueError(f"{what} has shape {tuple(mask.shape)}, which does not fit {tuple(shape)}.") from None


def _sizes(wanted: int | Mapping[str, int] | None, units: dict[str, int]) -> dict[str, int]:
    """C for each matrix. Of the patterns that match it, the last counts."""
    sizes = dict(units)
    for pattern, size in ({"*": wanted} if isinstance(wanted, int) else wanted or {}).items():
        names = [pattern] if pattern in units else [name for name in units if matches(name, pattern)]
        if not names:
            raise ValueError(f"num_subcomponents names {pattern!r}, which matches none of {list(units)}.")
        if size < 1:
            raise ValueError(f"num_subcomponents must be at least 1, not {size}.")
        sizes |= dict.fromkeys(names, size)
    return sizes
