"""Batched calls to an LLM, with the replies kept in a file, so that an interrupted job pays for none twice."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from unweave.core.data.windows import chunks

BATCH = 16


class Journal:
    """A reply is filed under its request and the LLM's name, so a changed job can't get a stale one."""

    def __init__(self, llm_name: str, file: Path | None) -> None:
        self.llm_name, self.file = llm_name, file
        self.replies: dict[str, Any] = {}
        for line in file.read_bytes().splitlines() if file and file.exists() else ():
            with contextlib.suppress(ValueError):  # a line that a kill cut short
                self.replies |= json.loads(line)

    def ask(self, call: Callable[[list[Any]], list[Any]], requests: Sequence[Any], title: str) -> list[Any]:
        texts = [json.dumps([self.llm_name, request]) for request in requests]
        keys = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
        ordered = sorted(zip(texts, keys, requests, strict=True), key=lambda row: len(row[0]))  # for less padding
        missing = {key: request for _, key, request in ordered if key not in self.replies}
        for batch in tqdm(list(chunks(missing, BATCH)), title, unit="batch") if missing else ():
            found = dict(zip(batch, call([missing[key] for key in batch]), strict=True))
            self.replies |= found
            if self.file:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                with self.file.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps(found))
        return [self.replies[key] for key in keys]
