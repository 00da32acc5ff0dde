"""Toy models whose mechanisms are known: one for each input feature.

TMS is from Elhage et al. 2022, "Toy Models of Superposition", and the residual MLP from Braun et al. 2025,
"Interpretability in Parameter Space". The sizes are those of the SPD paper.
"""

from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedConfig, PreTrainedModel

from unweave.core.subject.loading import TOY_TYPE

ATTEMPTS = 20


class ToyConfig(PreTrainedConfig):
    model_type = TOY_TYPE

    kind: Literal["tms", "resid-mlp"] = "tms"
    features: int = 5
    hidden: int = 2  # TMS: the bottleneck. Residual MLP: the neurons in each layer.
    layers: int = 0  # TMS: identity matrices in the bottleneck. Residual MLP: its layers.
    width: int = 1000  # the residual stream
    density: float = 0.05  # the chance that a feature is not zero


class _MLP(nn.Module):
    def __init__(self, width: int, neurons: int) -> None:
        super().__init__()
        self.mlp_in, self.mlp_out = nn.Linear(width, neurons, bias=False), nn.Linear(neurons, width, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        return h + self.mlp_out(self.mlp_in(h).relu())


class ToyModel(PreTrainedModel):
    """TMS: ReLU(WᵀWx + b) ≈ x. Residual MLP: x + ReLU(x), with fewer neurons than features."""

    config_class = ToyConfig
    main_input_name = "vectors"

    def __init__(self, config: ToyConfig) -> None:
        super().__init__(config)
        self.is_tms = config.kind == "tms"
        self.embed = nn.Linear(config.features, config.hidden if self.is_tms else config.width, bias=False)
        self.layers = nn.Sequential(*(self._layer() for _ in range(config.layers)))
        self.unembed = nn.Linear(self.embed.out_features, config.features, bias=self.is_tms)
        self.post_init()

    def _layer(self) -> nn.Module:
        hidden = self.config.hidden
        return nn.Linear(hidden, hidden, bias=False) if self.is_tms else _MLP(self.config.width, hidden)

    def _init_weights(self, module: nn.Module) -> None:
        """PyTorch's own start is kept."""

    def forward(self, vectors: Float[Tensor, "*rows features"]) -> Float[Tensor, "*rows features"]:
        y = self.unembed(self.layers(self.embed(vectors)))
        return y.relu() if self.is_tms else y

    def label(self, x: Tensor) -> Tensor:
        return x if self.is_tms else x + x.relu()

    def sample(self, rows: int, generator: torch.Generator | None = None) -> Float[Tensor, "rows features"]:
        """Each feature is on with probability `density`. Rows with none teach nothing, and are drawn again."""
        config, drawn = self.config, torch.empty(0, self.config.features)
        while len(drawn) < rows:
            draws = int(1.1 * rows / (1 - (1 - config.density) ** config.features)) + 8
            x = torch.rand(draws, config.features, generator=generator) / config.density
            on = x < 1
            drawn = torch.cat([drawn, ((x if self.is_tms else 2 * x - 1) * on)[on.any(1)]])
        return drawn[:rows]

    @torch.no_grad()
    def features_learned(self) -> int:
        """Those whose output, when they alone are on, gets half of x (TMS) or a quarter of ReLU(x)."""
        x = torch.eye(self.config.features)
        gain = self(x).diagonal() - (0 if self.is_tms else 1)
        return int((gain > (0.5 if self.is_tms else 0.25)).sum())


def train_toy(config: ToyConfig, seed: int) -> ToyModel:
    """A toy that has learned every feature. Many starts drop one, so it starts again until one does not."""
    for attempt in range(ATTEMPTS):
        torch.manual_seed(seed * ATTEMPTS + attempt)
        model = _fit(ToyModel(config))
        if model.features_learned() == config.features:
            return model.eval()
    raise ValueError(f"In {ATTEMPTS} starts, the toy never learned all of its {config.features} features.")


def _fit(model: ToyModel) -> ToyModel:
    E = model.embed.weight
    with torch.no_grad():
        if model.is_tms:
            model.unembed.bias.zero_()
            for identity in model.layers.parameters():
                nn.init.eye_(identity)
        else:
            E.copy_(F.normalize(torch.randn_like(E), dim=0))
    weights = [E, model.unembed.bias] if model.is_tms else list(model.layers.parameters())
    for weight in model.parameters():
        weight.requires_grad_(any(weight is trained for trained in weights))
    steps, rows, lr = (2000, 512, 1e-2) if model.is_tms else (1000, 512, 3e-3)
    optimizer = torch.optim.AdamW(weights, lr, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        x = model.sample(rows)
        y = torch.func.functional_call(model, {"unembed.weight": E.T}, x)
        F.mse_loss(y, model.label(x)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.unembed.weight.data.copy_(E.T)
    return model
