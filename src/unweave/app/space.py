"""A Hugging Face Space that serves the demo. It carries its own copy of this package."""

import importlib.metadata
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, SpaceCard, SpaceCardData

# A free account can host a Gradio Space only on ZeroGPU, which has its own Python and a few versions of PyTorch.
FREE_HARDWARE, PYTHON, TORCH = "zero-a10g", "3.12.12", "torch>=2.9,<2.12"
APP = """import spaces  # before anything touches CUDA

from unweave.app.demo import serve

serve({}, on_gpu=spaces.GPU)
"""


def check_publishable(subject_revision: str | None) -> None:
    if not subject_revision:
        raise ValueError(
            "A Space loads the subject from the Hub, and this checkpoint's subject is local. Push the subject, and "
            "give its Hub id as --subject."
        )


def space_files(checkpoints: Sequence[str]) -> dict[str, str]:
    version = importlib.metadata.version("gradio")
    header = SpaceCardData(title="unweave", emoji="🧶", sdk="gradio", sdk_version=version, python_version=PYTHON)
    header.app_file = "app.py"
    needs = [line for line in importlib.metadata.requires("unweave") or () if "extra ==" not in line]
    needs = [TORCH if line.startswith("torch") else line for line in needs] + ["spaces"]
    return {
        "README.md": SpaceCard(f"---\n{header.to_yaml()}\n---\n\nLook inside a language model with unweave.\n").content,
        "requirements.txt": "".join(f"{line}\n" for line in needs),
        "app.py": APP.format(json.dumps(list(checkpoints))),
    }


def write_space(folder: Path, checkpoints: Sequence[str]) -> None:
    shutil.copytree(Path(__file__).parents[1], folder / "unweave", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name, text in space_files(checkpoints).items():
        (folder / name).write_text(text, encoding="utf-8")


def push_space(
    space_id: str, checkpoints: Sequence[str], private: bool | None = None, hardware: str = FREE_HARDWARE
) -> str:
    """Publish a demo of `checkpoints`, which are Hub ids, and return its URL."""
    api = HfApi()
    options: dict[str, Any] = {"repo_type": "space", "space_sdk": "gradio", "space_hardware": hardware}
    url = api.create_repo(space_id, private=private, exist_ok=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        write_space(Path(folder), checkpoints)
        api.upload_folder(repo_id=url.repo_id, repo_type="space", folder_path=folder)
    return str(url)
