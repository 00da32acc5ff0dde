"""Plots of a decomposition's figures, and of a toy's importances and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtyping import Float
from torch import Tensor

from unweave.core.subject.names import short_names

BLUE, GREY, RED = "#3b6ea8", "#b4bcc6", "#c8553d"


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # half a second that most commands don't need

    return Figure((width, height), dpi=110, layout="constrained")


def draw_evaluation(metrics: Mapping[str, Any], file: Path) -> None:
    """The loss under each mask and attack, and each matrix's alive count and L0."""
    table, loss = metrics["matrices"], "kl" if "kl_unmasked" in metrics else "mse"
    figure = new_figure(11, max(3.2, 1.2 + 0.19 * len(table)))
    losses, counts = figure.subplots(1, 2)
    figures = {key.removeprefix(f"{loss}_"): value for key, value in metrics.items() if key.startswith(f"{loss}_")}
    colours = [
        RED if name.startswith(("pgd", "single")) else GREY if name == "zero_masked" else BLUE for name in figures
    ]
    bars = losses.barh([name.replace("_", " ") for name in figures], list(figures.values()), color=colours)
    losses.bar_label(bars, fmt="%.2g", padding=3)
    losses.set(title=f"{loss.upper()} from the subject", xmargin=0.12)

    names = list(short_names(table).values())
    counts.barh(names, [row["alive"] for row in table.values()], color=GREY, label="alive")
    counts.barh(names, [row["l0"] for row in table.values()], color=BLUE, label="needed by a token (L0)")
    counts.set(title="Subcomponents", xscale="symlog", ymargin=0.01)
    counts.tick_params(axis="y", labelsize=8)
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    for axes in (losses, counts):
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Software": None})


def draw_matrices(
    panels: Mapping[str, Float[Tensor, "rows columns"]], title: str, rows: str, columns: str, file: Path
) -> None:
    """Heat maps on one scale: blue above 0, and red below."""
    figure, limit = new_figure(1 + 3.6 * len(panels), 4), max(float(panel.abs().max()) for panel in panels.values())
    signed = any(bool((panel < 0).any()) for panel in panels.values())
    for axes, (name, panel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        style = {"cmap": "RdBu" if signed else "Blues", "vmin": -limit * signed, "vmax": limit}
        image = axes.imshow(panel.detach().cpu().numpy(), aspect="auto", interpolation="nearest", **style)
        axes.set(title=name, xlabel=columns, ylabel=rows)
        axes.locator_params(integer=True)
    figure.colorbar(image, ax=figure.axes)
    figure.suptitle(title)
    figure.savefig(file, metadata={"Software": None})
