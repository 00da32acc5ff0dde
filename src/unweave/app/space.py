"""A Hugging Face Space that serves the demo. It carries its own copy of this package."""

import importlib.metadata
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import HfApi, SpaceCard, SpaceCardData

from unweave.core.checkpoint.modeling import UnweaveModel


def check_publishable(model: UnweaveModel) -> None:
    if not model.config.subject_revision:
        raise ValueError(
            "A Space loads the subject from the Hub, and this checkpoint's subject is local. Push the subject, and "
            "give its Hub id as --subject."
        )


def space_files(checkpoints: Sequence[str]) -> dict[str, str]:
    version = importlib.metadata.version("gradio")
    header = SpaceCardData(title="unweave", emoji="🧶", sdk="gradio", sdk_version=version, python_version="3.11")
    header.app_file = "app.py"
    needs = [line for line in importlib.metadata.requires("unweave") or () if "extra ==" not in line]
    return {
        "README.md": SpaceCard(f"---\n{header.to_yaml()}\n---\n\nLook inside a language model with unweave.\n").content,
        "requirements.txt": "".join(f"{line}\n" for line in needs),
        "app.py": f"from unweave.app.demo import serve\n\nserve({json.dumps(list(checkpoints))})\n",
    }


def write_space(folder: Path, checkpoints: Sequence[str]) -> None:
    shutil.copytree(Path(__file__).parents[1], folder / "unweave", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name, text in space_files(checkpoints).items():
        (folder / name).write_text(text, encoding="utf-8")


def push_space(space_id: str, checkpoints: Sequence[str], private: bool | None = None) -> str:
    """Publish a demo of `checkpoints`, which are Hub ids, and return its URL."""
    api = HfApi()
    url = api.create_repo(space_id, repo_type="space", space_sdk="gradio", private=private, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        write_space(Path(folder), checkpoints)
        api.upload_folder(repo_id=url.repo_id, repo_type="space", folder_path=folder)
    return str(url)
