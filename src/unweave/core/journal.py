"""The results of a long job's finished parts, kept so that an interrupted job repeats none of them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Journal:
    """A JSON file for each part, written whole or not at all. Without a folder, nothing is kept."""

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = Path(folder) if folder else None

    def read(self, key: str) -> Any:
        """None if that part is not done."""
        file = self.folder and self.folder / f"{key}.json"
        return json.loads(file.read_bytes()) if file and file.exists() else None

    def write(self, key: str, value: Any) -> None:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / f"{key}.draft"
            draft.write_text(json.dumps(value, indent=2), encoding="utf-8")
            draft.replace(self.folder / f"{key}.json")

    def once[T](self, key: str, compute: Callable[[], T]) -> T:
        if (value := self.read(key)) is None:
            self.write(key, value := compute())
        return value
