"""Limits on what a visitor sends."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gradio as gr
from markupsafe import escape

MOST_CHARACTERS = 1000
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}  # for every event


def checked(**texts: Any) -> None:
    """The page limits its boxes too, but a request need not come from the page."""
    for name, text in texts.items():
        if not isinstance(text, str) or len(text) > MOST_CHARACTERS:
            raise ValueError(f"The {name} must be text of at most {MOST_CHARACTERS} characters.")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Show the library's message for bad input. Gradio reads it as HTML."""
    try:
        yield
    except ValueError as error:
        raise gr.Error(str(escape(error)), title="That didn't work", print_exception=False) from error


def textbox(label: str, value: str = "", **options: Any) -> gr.Textbox:
    return gr.Textbox(value, label=label, max_length=MOST_CHARACTERS, **options)
