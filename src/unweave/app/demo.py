"""The demo's page, and its server."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from unweave.app.pages.ask import AskPage
from unweave.app.pages.browse import BrowsePage
from unweave.app.pages.decompose import DecomposePage
from unweave.app.pages.start import StartPage
from unweave.app.view import MOST_CHARACTERS, Page, View
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.fast.products import FastProducts
from unweave.core.markup import tag
from unweave.methods import method_of
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

# No font is fetched.
FONTS: dict[str, Any] = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
REMEMBERED_VIEWS = 256
FIRST_VIEW = """async () => {
    while (!window.unweave) await new Promise((resolve) => setTimeout(resolve, 20));
    unweave.go(location.hash, {replace: true});
}"""

Wrapper = Callable[[Callable[[str], str]], Callable[[str], str]]


def make_pages(models: Mapping[str, UnweaveModel]) -> dict[str, Page]:
    """A start, a tab for each model, and one to browse them all."""
    names = [Path(name).name for name in models]
    names = names if len(set(names)) == len(names) else [f"{i}: {name}" for i, name in enumerate(names, 1)]
    named = dict(zip(names, models.values(), strict=True))
    pages: list[Any] = []
    for name, model in named.items():
        if model.tokenizer is None:
            raise ValueError(f"The demo needs models that read text, and the subject of {name} has no tokenizer.")
        kind: Any = AskPage if isinstance(model, PCD) else DecomposePage
        earlier = sum(isinstance(page, kind) for page in pages)
        pages.append(kind(f"{kind.title.lower()}{earlier + 1 if earlier else ''}", name, model))
        if sum(type(other) is type(model) for other in named.values()) > 1:
            pages[-1].title = f"{kind.title}: {name}"
    return {page.key: page for page in (StartPage(pages), *pages, BrowsePage(named))}


def render(pages: Mapping[str, Page], address: str) -> str:
    view = View.at(address)
    page = pages[view["tab"]]
    try:
        if (longest := max((len(view[name]) for name in page.defaults), default=0)) > MOST_CHARACTERS:
            raise ValueError(f"A box takes up to {MOST_CHARACTERS:,} characters, and one holds {longest:,}.")
        with torch.no_grad(), FastProducts():
            return str(page.render(view))
    except ValueError as error:
        return str(tag("p", str(error), kind="verdict", role="alert"))


def resolve(pages: Mapping[str, Page], address: str, typed: Mapping[str, Mapping[str, str]] | None) -> View:
    """The whole view that an address asks for. What is `typed` in its tab's boxes comes before the address's own."""
    asked = View.at(address)
    page = pages.get(asked.get("tab", ""), pages[StartPage.key])
    view = View(page.defaults | asked | {"tab": page.key})
    changed = {name: text for name, text in (typed or {}).get(page.key, {}).items() if text != view[name]}
    return View({name: text for name, text in view.items() if not (changed and name in page.passing)} | changed)


def build(models: Mapping[str, UnweaveModel], on_gpu: Wrapper | None = None) -> gr.Blocks:
    """`on_gpu` wraps the function that runs the models, as `spaces.GPU` does."""
    pages = make_pages(models)

    def compute(address: str) -> str:
        return render(pages, address)

    remembered = functools.lru_cache(REMEMBERED_VIEWS)(on_gpu(compute) if on_gpu else compute)
    boxes: dict[tuple[str, str], Any] = {}
    panels = {}
    with gr.Blocks(title="unweave", analytics_enabled=False) as blocks:
        busy = tag("p", "Working…", id="busy", role="status")
        header = tag("header", tag("h1", "unweave"), tag("p", "Look inside a language model."), busy)
        script = Path(__file__).with_name("navigation.js").read_text(encoding="utf-8")
        navigator = gr.HTML(header, js_on_load=script, apply_default_css=False)
        shown_address = gr.Textbox(visible=False)
        with gr.Tabs() as tabs:
            for key, page in pages.items():
                with gr.Tab(page.title, id=key, render_children=True) as tab:
                    own, panels[key] = page.build()
                boxes |= {(key, name): box for name, box in own.items()}
                tab.select(None, js=f"() => {{ unweave.opened({json.dumps(key)}) }}")

        def show(event: gr.EventData, *texts: str) -> Iterator[dict[Any, Any]]:
            """The tab and its boxes change at once, and the panel when it is computed."""
            typed: dict[str, dict[str, str]] = defaultdict(dict)
            for (key, name), text in zip(boxes, texts, strict=True):
                typed[key][name] = text or ""
            merges = getattr(event, "merge", False)
            view = resolve(pages, str(event.address), typed if merges else None)
            if not merges:
                filled = {box: _fitting(box, view[name]) for (key, name), box in boxes.items() if key == view["tab"]}
                yield filled | {tabs: gr.Tabs(selected=view["tab"])}
            is_short = len(address := view.link()) < 100 * MOST_CHARACTERS  # others are refused, and not worth keeping
            yield {panels[view["tab"]]: remembered(address) if is_short else compute(address), shown_address: address}

        outputs = [tabs, shown_address, *boxes.values(), *panels.values()]
        options: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "trigger_mode": "multiple"}
        shown = navigator.click(show, list(boxes.values()), outputs, **options)
        shown.then(None, shown_address, js="(address) => { unweave.done(address) }")
        blocks.load(None, js=FIRST_VIEW)
    return blocks.queue(max_size=64, default_concurrency_limit=2)


def _fitting(box: Any, text: str) -> str:
    """A link may hold a value that a radio button does not offer."""
    return text if not isinstance(box, gr.Radio) or text in [value for _, value in box.choices] else box.value


def serve(
    checkpoints: Sequence[str] | Mapping[str, UnweaveModel],
    host: str | None = None,
    port: int | None = None,
    on_gpu: Wrapper | None = None,
) -> None:
    """Serve until interrupted. Without `host`, on loopback, unless a Space sets GRADIO_SERVER_NAME."""
    if not isinstance(checkpoints, Mapping):
        device = "cuda" if torch.cuda.is_available() else "cpu"
        checkpoints = {name: method_of(name).model.from_pretrained(name).to(device) for name in checkpoints}
    build(checkpoints, on_gpu).launch(
        server_name=host,
        server_port=port,
        share=False,
        theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate", **FONTS),
        css_paths=Path(__file__).with_name("style.css"),
        footer_links=[],
        max_file_size=1,
        ssr_mode=False,
    )
