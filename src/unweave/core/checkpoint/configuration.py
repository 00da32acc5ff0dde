"""The part of a config that names the subject."""

import dataclasses
from typing import Any, ClassVar

from transformers import PreTrainedConfig

from unweave.core.settings import check_settings, refuse_unknown

FORMAT_VERSION = 2


class UnweaveConfig(PreTrainedConfig):
    """Base of `PCDConfig` and `VPDConfig`. The model fills in the subject's fields."""

    # The fields that format 1 lacks, with the values that rebuild its models.
    format_1_fields: ClassVar[dict[str, Any]] = {}

    format_version: int = FORMAT_VERSION
    subject_id: str | None = None
    subject_revision: str | None = None
    subject_dtype: str | None = None
    subject_fingerprint: str | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format {self.format_version}, and this version of unweave reads up "
                f"to {FORMAT_VERSION}. Upgrade unweave."
            )
        # A saved config also holds whichever keys its version of transformers wrote.
        if self.transformers_version is None:
            known = [field.name for field in dataclasses.fields(self)]
            refuse_unknown(kwargs, [*known, "name_or_path", "attn_implementation"])
        check_settings(self)
        super().__post_init__(**kwargs)
