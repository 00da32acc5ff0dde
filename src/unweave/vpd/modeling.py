"""The decomposition: a subject whose matrices can be masked, subcomponent by subcomponent and token by token."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import CausalLMOutput

from unweave.core.checkpoint.modeling import Activations, UnweaveModel
from unweave.core.context import variable_set
from unweave.core.fast.precision import compute_dtype
from unweave.core.memory import reserve
from unweave.core.settings import refuse_unknown
from unweave.core.subject.frozen import Frozen, UnsupportedSubjectError
from unweave.core.subject.names import ByMatrix, matching_names, one_name
from unweave.vpd import plots
from unweave.vpd.configuration import VPDConfig
from unweave.vpd.layers.components import (
    OVERRIDES,
    DecomposedLinear,
    clip_token_gradients,
    is_plain,
    masked_linear,
    unit_sides,
    weight_of,
)
from unweave.vpd.layers.fused import split_fused
from unweave.vpd.layers.gates import gate_parameters, importance, make_gate
from unweave.vpd.layers.replay import allow_replay
from unweave.vpd.layers.slopes import mean_effects
from unweave.vpd.layers.vectors import VectorSubject
from unweave.vpd.validity import recorded_verdict

Masks = Mapping[str, Tensor]
Factors = Mapping[str, tuple[Tensor, Tensor]]


class VPDDecomposition(UnweaveModel):
    """U and V for each decomposed matrix, and the gate that says which subcomponents a token needs.

    A subject that maps vectors to vectors takes those in place of `input_ids`, and its outputs are the `logits`.
    """

    config_class = VPDConfig
    card_title = "A parameter decomposition"
    card_legend = (
        "`l0` counts the subcomponents that a token needs. Each KL is from the subject: with only those, with all, "
        "with none (the control), without one unimportant subcomponent, and under a 20-step attack on the rest."
    )
    card_limits = (
        "It is for research on how the subject's weights compute. With only its important subcomponents the subject "
        "is approximated, as far as the KL shows, and a longer attack usually finds more harm. Another seed gives "
        "other subcomponents. It fits this subject alone, and text like that of its training."
    )
    card_snippet = (
        'ids = model.tokenizer("The princess lost her crown", return_tensors="pt").input_ids\n'
        "g = model.importances(ids)  # {matrix name: [batch, seq, C]}\n"
        "logits = model(ids, masks=g).logits"
    )
    subject_defaults = {"dtype": torch.float32}  # half precision alone shows up as KL

    def __init__(
        self,
        config: VPDConfig,
        subject: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        stored: int | None = None,
    ) -> None:
        super().__init__(config, subject, tokenizer)
        self.masked = self.subject.twin()
        splits = config.split_attention and not isinstance(self.subject, VectorSubject)
        self.pieces = split_fused(self.masked, config.matrices) if splits else {}
        layers = self.masked.matrices(config.matrices) if config.matrices else self.masked.applied_matrices()
        if odd := [name for name, layer in layers.items() if not is_plain(layer)]:
            raise UnsupportedSubjectError(subject, f"{odd[0]} is quantised or otherwise not a plain matrix")
        sides = unit_sides(self.masked.matrices(), self.subject.hidden_size)
        shapes = {name: weight_of(layer).shape for name, layer in layers.items()}
        self.sizes = config.sizes(shapes, sides)
        config.matrices, config.num_subcomponents = list(layers), dict(self.sizes)
        config.fit_gate(sum(self.sizes.values()))

        d_in = sum(shape[1] for shape in shapes.values())
        factors = sum(sum(shapes[name]) * size for name, size in self.sizes.items())
        parameters = factors + gate_parameters(config, d_in, sum(self.sizes.values()))
        reserve(parameters, stored, "Lower num_subcomponents or gate_width, or choose fewer matrices.")
        self.components = {name: DecomposedLinear(name, layers[name], size) for name, size in self.sizes.items()}
        for name, component in self.components.items():
            self.masked.net.set_submodule(name, component)
            if config.init != "random" and stored is None:
                component.start_exact(sides[name])
        self.gate = make_gate(config, d_in, list(self.sizes.values())).to(self.subject.device)
        self._check_matrices_are_called()
        allow_replay(self.masked, self.components.values())

    @staticmethod
    def freeze(model: Any) -> Frozen:
        reads_tokens = isinstance(model, PreTrainedModel) and model.main_input_name != "vectors"
        return UnweaveModel.freeze(model) if reads_tokens else VectorSubject(model)

    @torch.no_grad()
    def _check_matrices_are_called(self) -> None:
        try:
            self.clean_pass(self.subject.trial_input())
        except (AttributeError, KeyError, RuntimeError) as error:
            reason = f"not every chosen matrix is applied once to each token ({error!r}); choose other `matrices`"
            raise UnsupportedSubjectError(self.subject.net, reason) from error

    def own_weights(self) -> dict[str, Tensor]:
        factors = {
            f"components.{name}.{key}": getattr(component, key)
            for name, component in self.components.items()
            for key in "UV"
        }
        return factors | self.gate.state_dict(prefix="gate.", keep_vars=True)

    @property
    def header(self) -> list[int]:
        return self.chat.bos if self.tokenizer else []

    @property
    def validity(self) -> dict[str, Any]:
        """`valid`, `robust` and, in words, `validity`: from the held-out figures that the checkpoint records."""
        return recorded_verdict(self.run.metrics)

    def card_verdict(self, metrics: dict[str, Any]) -> str:
        return str(metrics.get("verdict", ""))

    def draw_metrics(self, metrics: dict[str, Any], file: Path) -> bool:
        if "matrices" in metrics:
            plots.draw_evaluation(metrics, file)
        return "matrices" in metrics

    def networks(self) -> list[Frozen]:
        """Only the twin runs in training. The subject's own matrices stay in full precision, for Δ."""
        return [self.masked]

    def split(self, flat: Float[Tensor, "... total"]) -> dict[str, Tensor]:
        """One value for every subcomponent, by matrix."""
        return dict(zip(self.sizes, flat.split(list(self.sizes.values()), dim=-1), strict=True))

    def find(self, pattern: str, unit: int) -> str:
        """The full name of the one decomposed matrix that `pattern` matches, if it has such a subcomponent."""
        name = one_name(pattern, self.sizes)
        if unit not in range(self.sizes[name]):
            raise ValueError(f"{name} has subcomponents 0 to {self.sizes[name] - 1}, not {unit!r}.")
        return name

    def encode(self, text: str | Sequence[int], limit: int) -> Int[Tensor, "1 seq"]:
        """Plain text as training reads it: behind the BOS token, if there is one, and with no chat template."""
        header, ids = (self.header, self.chat.encode([text])[0]) if isinstance(text, str) else ([], list(text))
        if not ids or len(header + ids) > limit:
            raise ValueError(f"The text must have 1 to {limit - len(header)} tokens, and has {len(ids)}.")
        return torch.tensor([header + [self.token_id(id) for id in ids]], device=self.subject.device)

    def token_id(self, token: str | int) -> int:
        ids = self.chat.encode([token])[0] if isinstance(token, str) else [token]
        if len(ids) != 1:
            raise ValueError(
                f"{token!r} must be one token, and is {self.chat.pieces(ids)}. Most words need a space first."
            )
        if ids[0] not in range(self.subject.vocab_size):
            raise ValueError(f"Token id {ids[0]} is outside the subject's vocabulary of {self.subject.vocab_size}.")
        return ids[0]

    def weights(self) -> dict[str, Float[Tensor, "d_out d_in"]]:
        """The subject's own matrices, which the fast path never rounds."""
        places = {name: self.place_of(name) for name in self.components}
        return {name: weight_of(self.subject.net.get_submodule(layer))[rows] for name, (layer, rows) in places.items()}

    def place_of(self, name: str) -> tuple[str, Tensor | slice]:
        """The subject's layer that holds a decomposed matrix, and its output rows there."""
        return self.pieces.get(name, (name, slice(None)))

    def factor_parameters(self) -> list[nn.Parameter]:
        return [factor for part in self.components.values() for factor in (part.V, part.U)]

    def deltas(self) -> dict[str, Float[Tensor, "d_out d_in"]]:
        """Δ = W − (VU)ᵀ in float32."""
        with torch.autocast(self.subject.device.type, enabled=False):
            pairs = zip(self.weights().values(), self.components.values(), strict=True)
            return {part.name: W.float() - (part.V @ part.U).T for W, part in pairs}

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
            inputs[part.name] = x.reshape(*self.subject.token_shape(input_ids), len(part.V))
            return part.layer(x)

        with variable_set(OVERRIDES, {name: functools.partial(record, part) for name, part in self.components.items()}):
            states = self.masked(input_ids, attention_mask)
        return states, [inputs[name] for name in self.components]

    def inner_activations(self, inputs: list[Tensor]) -> Float[Tensor, "batch seq total"]:
        """a = xV."""
        pairs = zip(inputs, self.components.values(), strict=True)
        return torch.cat([(x.to(part.V.dtype) @ part.V).to(self.gate.bias.device) for x, part in pairs], -1)

    def gate_values(
        self, inputs: list[Tensor], attention_mask: Tensor | None = None, activations: Tensor | None = None
    ) -> Float[Tensor, "batch seq total"]:
        """z. A caller that has the `inner_activations` already can pass them."""
        if inputs[0].dim() == 2:  # vectors: each is a sequence of one
            return self.gate_values([x[:, None] for x in inputs])[:, 0]
        if activations is None and self.gate.reads_activations:
            activations = self.inner_activations(inputs)
        return self.gate(inputs, list(self.components.values()), attention_mask, activations)

    def importances(
        self, input_ids: Int[Tensor, "batch seq"], attention_mask: Tensor | None = None
    ) -> dict[str, Float[Tensor, "batch seq C"]]:
        """How much each token needs each subcomponent, from 0 to 1."""
        _, inputs = self.clean_pass(input_ids, attention_mask)
        return ByMatrix(self.split(importance(self.gate_values(inputs, attention_mask))))

    @torch.no_grad()
    def unit_activations(self, input_ids: Int[Tensor, "batch seq"]) -> dict[str, Activations]:
        """A subcomponent fires where g > 0, with g as its strength."""
        return {name: Activations(g.nonzero(), g[g != 0].float()) for name, g in self.importances(input_ids).items()}

    @torch.no_grad()
    def unit_directions(self, batches: Sequence[Tensor]) -> Float[Tensor, "total width"]:
        """With the sign that each subcomponent's activation mostly has where it is important."""
        signs = torch.zeros(sum(self.sizes.values()))
        for batch in batches:
            inputs = self.clean_pass(batch)[1]
            signs += (self.inner_activations(inputs).sign() * importance(self.gate_values(inputs))).sum((0, 1)).cpu()
        return signs.sign()[:, None] * mean_effects(self.masked, list(self.components.values()), batches)

    def masked_pass(
        self,
        input_ids: Int[Tensor, "batch seq"],
        masks: Masks,
        delta_masks: Masks,
        factors: Factors,
        attention_mask: Tensor | None = None,
        token_clip: float = 0.0,
    ) -> Float[Tensor, "batch seq width"]:
        """Final states. A matrix without a mask is left whole, and one without a Δ mask has Δ off."""

        def apply(name: str, x: Tensor) -> Tensor:
            part, (V, U), r = self.components[name], factors[name], delta_masks.get(name)
            tokens = x.reshape(*self.subject.token_shape(input_ids), -1)  # some models flatten batch and sequence
            y = masked_linear(tokens, part.W, part.bias, V, U, masks[name].to(V), r if r is None else r.to(V))
            return clip_token_gradients(y, token_clip).reshape(*x.shape[:-1], -1)

        with variable_set(OVERRIDES, {name: functools.partial(apply, name) for name in masks}):
            return self.masked(input_ids, attention_mask)

    def forward(
        self,
        input_ids: Int[Tensor, "batch seq"],
        masks: Masks | None = None,
        delta_masks: Masks | None = None,
        attention_mask: Tensor | None = None,
    ) -> CausalLMOutput:
        """The logits with subcomponents scaled by `masks` ([batch, seq, C]) and Δ by `delta_masks` ([batch, seq]).

        Without masks they are the subject's own. A key is a matrix's name, or a pattern as in `matrices`.
        """
        masks, delta_masks = self._by_full_name(masks), self._by_full_name(delta_masks)
        shape = self.subject.token_shape(input_ids)
        for name in delta_masks:
            masks.setdefault(name, torch.ones(self.sizes[name]))
            delta_masks[name] = _broadcast(delta_masks[name], shape, f"The Δ mask of {name}")
        for name, mask in masks.items():
            masks[name] = _broadcast(mask, (*shape, self.sizes[name]), f"The mask of {name}")
        with self.recomputing():
            states = self.masked_pass(input_ids, masks, delta_masks, self.factors() if masks else {}, attention_mask)
        return CausalLMOutput(logits=self.subject.head.logits(states))

    def _by_full_name(self, masks: Masks | None) -> dict[str, Tensor]:
        """Of the patterns that match a matrix, the last counts."""
        masks = masks or {}
        matched = {pattern: matching_names(pattern, self.sizes) for pattern in masks}
        refuse_unknown((pattern for pattern, names in matched.items() if not names), self.sizes, "matrix")
        return {name: masks[pattern] for pattern, names in matched.items() for name in names}


def _broadcast(mask: Tensor, shape: tuple[int, ...], what: str) -> Tensor:
    try:
        return mask.expand(shape)
    except RuntimeError:
        raise ValueError(f"{what} has shape {tuple(mask.shape)}, which does not fit {tuple(shape)}.") from None
