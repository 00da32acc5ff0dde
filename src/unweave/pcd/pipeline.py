"""`transformers.pipeline("concept-explanation", model=...)`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from transformers import Pipeline

TASK = "concept-explanation"


class ConceptExplanationPipeline(Pipeline):
    """Takes the arguments of `explain`, and returns its results as dictionaries."""

    # The model brings its subject's tokenizer.
    _load_tokenizer = _load_processor = _load_image_processor = _load_feature_extractor = False
    _load_video_processor = False

    def __call__(self, conversation: Any, question: Any = None, **options: Any) -> Any:
        """`explain` batches by itself, so a list goes to it whole."""
        options = self._forward_params | options | ({} if question is None else {"question": question})
        if self._batch_size:
            options.setdefault("batch_size", self._batch_size)
        return self.postprocess(self._forward(self.preprocess(conversation), **options))

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        return {}, options, {}

    def preprocess(self, conversation: Any) -> Any:
        return conversation if isinstance(conversation, str | Mapping) else list(conversation)

    def _forward(self, conversation: Any, **options: Any) -> Any:
        return self.model.explain(conversation, **options)

    def postprocess(self, result: Any) -> Any:
        return [dataclasses.asdict(row) for row in result] if isinstance(result, list) else dataclasses.asdict(result)
