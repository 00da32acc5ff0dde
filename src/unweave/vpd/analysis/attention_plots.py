"""Plots of an attention analysis."""

import statistics
from pathlib import Path

from unweave.core.tables import visible
from unweave.vpd.analysis.attention import Attention, pair_name
from unweave.vpd.plots import BLUE, GREY, new_figure


def draw_attention(attention: Attention, file: str | Path) -> None:
    """A column for each head: where it attends, its strongest pairs' terms, and what it carries."""
    figure = new_figure(3.4 * len(attention.heads), 8.4)
    panels = figure.subplots(3, len(attention.heads), squeeze=False)
    for number, (head, (pattern, terms, carriers)) in enumerate(zip(attention.heads, panels.T, strict=True)):
        if head.pattern and attention.tokens:
            pattern.imshow(head.pattern, cmap="Blues", vmin=0, vmax=1)
            labels = [token.strip() for token in map(visible, attention.tokens)]
            pattern.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7, parse_math=False)
            pattern.set_yticks(range(len(labels)), labels, fontsize=7, parse_math=False)
        else:
            pattern.bar(range(len(head.by_offset)), head.by_offset, color=BLUE)
            pattern.set(xlabel="tokens back", ylabel="mean attention", ylim=(0, 1))
        pattern.set_title(f"Head {number}")

        for pair in head.pairs:
            mean = statistics.fmean(pair.by_offset)  # the softmax ignores a constant
            terms.plot([term - mean for term in pair.by_offset], label=f"{pair_name(pair)}: {pair.strength:.1f}")
        terms.set(xlabel="tokens back", ylabel="mean term, centred")
        terms.legend(fontsize=8, frameon=False)

        for kind, own, colour in (("v", head.values, BLUE), ("o", head.outputs, GREY)):
            carriers.barh(
                [f"{kind} #{carrier.unit}" for carrier in own], [carrier.share for carrier in own], color=colour
            )
        carriers.set(xlabel="share of what it carries")
        carriers.invert_yaxis()
    figure.savefig(file, metadata={"Software": None})
