"""The demo's page, and its server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
from accelerate import PartialState

from unweave.app.ask import AskTab
from unweave.app.browse import BrowseTab
from unweave.app.decompose import DecomposeTab
from unweave.app.markup import tag
from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.methods import method_of
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

FONTS: dict[str, Any] = {
    "font": ["system-ui", "sans-serif"],
    "font_mono": ["ui-monospace", "monospace"],
}  # none is fetched


def build(models: Mapping[str, UnweaveModel]) -> gr.Blocks:
    """A tab for each model, and one to browse them all. A visitor's choices live in their own `gr.State`."""
    names = [Path(name).name for name in models]
    names = names if len(set(names)) == len(names) else [f"{i}: {name}" for i, name in enumerate(names, 1)]
    named = dict(zip(names, models.values(), strict=True))
    if mute := [name for name, model in named.items() if model.tokenizer is None]:
        raise ValueError(f"The demo needs models that read text, and the subject of {mute[0]} has no tokenizer.")
    with gr.Blocks(title="unweave", analytics_enabled=False) as page:
        gr.HTML(tag("header", tag("h1", "unweave"), tag("p", "Look inside a language model.")), apply_default_css=False)
        for name, model in named.items():
            title, tab = ("Ask", AskTab) if isinstance(model, PCD) else ("Decompose", DecomposeTab)
            several = sum(type(other) is type(model) for other in named.values()) > 1
            with gr.Tab(f"{title}: {name}" if several else title):
                subject = public_name(model.config.subject_id or "an unnamed model")
                gr.HTML(tag("p", f"Subject: {subject}", kind="hint"), apply_default_css=False)
                tab(model).build()
        with gr.Tab("Browse"):
            BrowseTab(named).build()
    return page.queue(max_size=64, default_concurrency_limit=2)


def serve(
    checkpoints: Sequence[str] | Mapping[str, UnweaveModel], host: str | None = None, port: int | None = None
) -> None:
    """Serve until interrupted. Without `host`, on loopback, unless a Space sets GRADIO_SERVER_NAME."""
    if not isinstance(checkpoints, Mapping):
        device = PartialState().device
        checkpoints = {name: method_of(name).model.from_pretrained(name).to(device) for name in checkpoints}
    build(checkpoints).launch(
        server_name=host,
        server_port=port,
        share=False,
        theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate", **FONTS),
        css_paths=Path(__file__).with_name("style.css"),
        footer_links=[],
        max_file_size=1,
        ssr_mode=False,
    )
