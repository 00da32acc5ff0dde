"""The part of a config that names the subject."""

import dataclasses
import datetime
from typing import Any, ClassVar

from transformers import PreTrainedConfig

from unweave.core.data.template import DEFAULT_DATE
from unweave.core.settings import check_settings, refuse_unknown, setting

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
    own_tokenizer: bool = False  # the checkpoint holds a tokenizer, because it is not the subject's

    template_date: str = setting(DEFAULT_DATE, "The date that the subject's chat template takes for today's.")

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
        try:
            self.template_date = datetime.date.fromisoformat(str(self.template_date)).isoformat()
        except ValueError:
            raise ValueError(f"template_date must look like {DEFAULT_DATE}, not {self.template_date!r}.") from None
        super().__post_init__(**kwargs)
