"""A model's ways out: to a folder, and to the Hub."""

import copy
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi

from unweave.core.checkpoint import storage
from unweave.core.checkpoint.cards import CARD_NAME, PICTURE_NAME, public_name, public_run
from unweave.core.checkpoint.units import EXAMPLES_NAME, UNITS_NAME
from unweave.core.checkpoint.writing import write
from unweave.core.run import Run


class Saving:
    """Part of `UnweaveModel`."""

    config: Any
    run: Run

    def save_pretrained(self, save_directory: str | os.PathLike[str], dtype: torch.dtype | str | None = None) -> None:
        """Write the config, the method's own weights, any labels, and a card.

        `dtype` stores parameters at that precision. By default it is the one they were loaded from, if that loses
        nothing.
        """
        folder = Path(save_directory)
        write(self, folder, self.config, self.run, dtype, folder.resolve().name, examples=True)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        dtype: torch.dtype | str | None = None,
        examples: bool = False,
        card: str | os.PathLike[str] | None = None,
        **commit: Any,
    ) -> Any:
        """Upload what `export` writes. `commit` goes to `HfApi.upload_folder`."""
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if commit.get("revision") and not commit["revision"].startswith("refs/"):
            api.create_branch(repo_id, branch=commit["revision"], exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            self.export(folder, repo_id, dtype, examples=examples, card=card)
            stale = [EXAMPLES_NAME, UNITS_NAME, PICTURE_NAME]  # of an earlier push, unless this one has them
            commit.setdefault("delete_patterns", stale)
            return api.upload_folder(repo_id=repo_id, folder_path=folder, **commit)

    def export(
        self,
        folder: str | os.PathLike[str],
        repo_id: str,
        dtype: torch.dtype | str | None = None,
        *,
        examples: bool = False,
        card: str | os.PathLike[str] | None = None,
    ) -> None:
        """Save for sharing as `repo_id`: local paths are cut to their last part.

        The labels' excerpts of the corpus are left out unless `examples`. The file `card` replaces the written one.
        """
        config = copy.deepcopy(self.config)
        if config.subject_id and (name := public_name(config.subject_id)) != config.subject_id:
            storage.subject_note(config).write_text(config.subject_id, encoding="utf-8")
            config.subject_id = name
        write(self, Path(folder), config, public_run(self.run), dtype, repo_id, examples)
        if not examples:
            Path(folder, EXAMPLES_NAME).unlink(missing_ok=True)
        if card:
            shutil.copyfile(card, Path(folder, CARD_NAME))
