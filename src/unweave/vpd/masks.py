"""Masks, and the KL divergence that each one causes on a batch."""

import copy
import functools
import math
from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from unweave.core.fast.compiling import fusible
from unweave.vpd.layers.gates import importance
from unweave.vpd.layers.replay import Outputs, replaying
from unweave.vpd.modeling import Masks, VPDDecomposition


def uniform(*shape: int, device: torch.device, generator: torch.Generator | None = None) -> Tensor:
    """U(0, 1) in 65,536 levels. A CPU draws numbers one by one, so each 64-bit draw is cut into four."""
    if device.type != "cpu":
        return torch.rand(shape, device=device, generator=generator)
    count = math.prod(shape)
    words = torch.randint(-(2**63), 2**63 - 1, (math.ceil(count / 4),), device=device, generator=generator)
    return words.view(torch.int16)[:count].view(shape).float().add_(32768.5).div_(65536)


class Sources(NamedTuple):
    """Where in its allowed range each mask lies: r in [0, 1]. Batch and sequence may each be shared."""

    subcomponents: Float[Tensor, "#batch #seq total"]
    deltas: Float[Tensor, "#batch #seq matrices"]

    @classmethod
    def uniform(cls, model: VPDDecomposition, rows: int, tokens: int, generator: torch.Generator | None = None) -> Self:
        device = generator.device if generator else model.subject.device
        sizes = sum(model.sizes.values()), len(model.sizes)
        draws = (uniform(rows, tokens, size, generator=generator, device=device) for size in sizes)
        return cls(*(draw.to(model.subject.device) for draw in draws))


@fusible
def mask_between(g: Tensor, r: Tensor) -> Tensor:
    """m = g + (1 − g)r: an important subcomponent stays, and the source decides about the rest."""
    return torch.addcmul(g, 1 - g, r.to(g.dtype))


@fusible
def count_active(g: Float[Tensor, "batch seq total"]) -> Float[Tensor, ""]:
    """L0: how many subcomponents have g > 0, a mean over tokens."""
    return (g > 0).sum(-1, dtype=torch.float32).mean()


def random_subsets(model: VPDDecomposition, rows: int, tokens: int) -> Bool[Tensor, "batch seq matrices"]:
    """For each token, k uniform from 1 to the number of matrices, then k matrices at random."""
    count, device = len(model.sizes), model.subject.device
    k = torch.randint(1, count + 1, (rows, tokens, 1), device=device)
    return torch.rand(rows, tokens, count, device=device).argsort(-1) < k


class GatedBatch:
    """One batch, with what all its masked passes share: the subject's side of the KL, g, and U and V."""

    def __init__(
        self,
        model: VPDDecomposition,
        input_ids: Int[Tensor, "batch seq"],
        use_delta: bool,
        leaky: bool = False,
        token_clip: float = 0.0,
        knee: float = 0.0,
        head_samples: int = 0,
    ) -> None:
        self.model, self.input_ids = model, input_ids
        self.use_delta, self.token_clip, self.knee = use_delta, token_clip, knee
        self.early_outputs: Outputs = {}
        with replaying(self.early_outputs):
            self.clean_states, self.inputs = model.clean_pass(input_ids)
        self.head = model.subject.head.sampled(self.clean_states, input_ids, head_samples)
        self.target = self.head.target(self.clean_states)
        self.z = model.gate_values(self.inputs, activations=self.activations if model.gate.reads_activations else None)
        self.g = importance(self.z, leaky)
        self.factors = model.factors()

    @functools.cached_property
    def activations(self) -> Float[Tensor, "batch seq total"]:
        return self.model.inner_activations(self.inputs)

    def release_inputs(self) -> None:
        """Drop what only the gate and the size loss read."""
        self.inputs = []
        vars(self).pop("activations", None)

    def __len__(self) -> int:
        return len(self.input_ids)

    def detached(self) -> Self:
        """For an adversary's search, which needs no gradients of weights."""
        twin = copy.copy(self)
        twin.g = self.g.detach()
        twin.factors = {name: (V.detach(), U.detach()) for name, (V, U) in self.factors.items()}
        return twin

    def masks(self, sources: Sources, subset: Tensor | None = None) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """m and r_Δ by matrix. Outside `subset`, both are 1, which is the matrix itself."""
        masks = self.model.split(mask_between(self.g, sources.subcomponents))
        deltas = sources.deltas.to(self.g.dtype) if self.use_delta else None
        if subset is not None:
            masks = {name: torch.where(subset[..., i, None], m, 1) for i, (name, m) in enumerate(masks.items())}
            deltas = torch.where(subset, 0 if deltas is None else deltas, 1)
        return masks, {} if deltas is None else dict(zip(masks, deltas.unbind(-1), strict=True))

    def states(self, masks: Masks, delta_masks: Masks) -> Float[Tensor, "batch seq width"]:
        with replaying(self.early_outputs):
            return self.model.masked_pass(self.input_ids, masks, delta_masks, self.factors, token_clip=self.token_clip)

    def token_kl(self, masks: Masks, delta_masks: Masks) -> Float[Tensor, "batch seq"]:
        """KL(subject ‖ masked). For a subject that outputs vectors, the mean squared error."""
        return self.head.divergence(self.target, self.states(masks, delta_masks))

    def softened(self, kl: Tensor) -> Tensor:
        """c·log(1 + KL / c) with a knee c, so that the few tokens that an attack wrecks don't take over a step."""
        return self.knee * (kl.clamp(min=0) / self.knee).log1p() if self.knee else kl

    def kl(self, masks: Masks, delta_masks: Masks) -> Float[Tensor, ""]:
        """The mean over tokens, softened if there is a knee."""
        return self.softened(self.token_kl(masks, delta_masks)).mean()
