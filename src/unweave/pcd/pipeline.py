"""`transformers.pipeline("concept-explanation", model=...)`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transformers import Pipeline

from unweave.pcd.asking.decoding import as_list

TASK = "concept-explanation"
CONVERSATION_KEYS = ("conversation", "messages", "text")
ROW_DEFAULTS = {"question": "", "choices": None, "span": None}


class ConceptExplanationPipeline(Pipeline):
    """Takes the arguments of `explain`, and returns its results as dictionaries.

    An input may also be a row, with one of CONVERSATION_KEYS and its own `question`, `choices` or `span`. Several
    inputs may be a list, a dataset, a DataFrame or a generator.
    """

    # The model brings its subject's tokenizer.
    _load_tokenizer = _load_processor = _load_image_processor = _load_feature_extractor = False
    _load_video_processor = False

    def __call__(self, conversation: Any, question: Any = None, choices: Any = None, **options: Any) -> Any:
        """`explain` batches by itself, so several inputs go to it together."""
        given = {name: value for name, value in {"question": question, "choices": choices}.items() if value is not None}
        options = self._forward_params | options | given
        if self._batch_size:
            options.setdefault("batch_size", self._batch_size)
        return self.postprocess(self._forward(self.preprocess(conversation, **options)))

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        return {}, options, {}

    def preprocess(self, inputs: Any, **options: Any) -> dict[str, Any]:
        """The arguments of `explain`."""
        if isinstance(inputs, str | Mapping):
            return options | _as_row(inputs)
        items = inputs.to_dict("records") if hasattr(inputs, "iloc") and inputs.ndim == 2 else list(inputs)
        if not any(map(_is_row, items)):
            return options | {"conversation": items}
        shared = ROW_DEFAULTS | {name: options[name] for name in ROW_DEFAULTS if name in options}
        rows = [shared | _as_row(item) for item in items]
        return options | {name: [row[name] for row in rows] for name in ("conversation", *ROW_DEFAULTS)}

    def _forward(self, arguments: dict[str, Any]) -> Any:
        return self.model.explain(**arguments)

    def postprocess(self, result: Any) -> Any:
        return [dataclasses.asdict(row) for row in result] if isinstance(result, list) else dataclasses.asdict(result)


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and "role" not in item


def _as_row(item: Any) -> dict[str, Any]:
    if not _is_row(item):
        return {"conversation": item}
    if len(keys := [key for key in CONVERSATION_KEYS if item.get(key) is not None]) != 1:
        raise ValueError(f"A row needs exactly one of {CONVERSATION_KEYS}. This one has {list(item)}.")
    conversation = as_list(item[keys[0]])
    own = {name: item[name] for name in ROW_DEFAULTS if item.get(name) is not None}
    return own | {"conversation": [conversation] if isinstance(conversation, Mapping) else conversation}
