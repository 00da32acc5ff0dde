"""From what a PCD reads in a subject to the subcomponents of that subject's weights that write it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from unweave.core.reading.messages import Conversation
from unweave.core.subject.fingerprint import same_weights
from unweave.pcd.asking.decoding import Answered, answer_batch, make_query
from unweave.pcd.asking.evidence import answer_log_odds
from unweave.pcd.asking.results import Answer
from unweave.pcd.data import Span
from unweave.pcd.evaluation.controls import FREE_TOKENS
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.vpd import editing
from unweave.vpd.analysis.drivers import Finding, Search, find_drivers, firing_rates
from unweave.vpd.modeling import VPDDecomposition


@dataclass(repr=False)
class Trace(Finding):
    """The score is the log-odds of the PCD's `answer`, or the strength of a `concept`. `after` is the answer again."""

    answer: Answer
    after: Answer
    concept: int | None

    def headline(self) -> str:
        traced = "that answer's log-odds" if self.concept is None else f"the strength of concept #{self.concept}"
        said = f"The PCD says {self.answer.answer!r}, and without the drivers {self.after.answer!r}."
        return f"{said} The score is {traced}. {super().headline()}"


@torch.no_grad()
def trace(
    pcd: PCD,
    vpd: VPDDecomposition,
    conversation: Conversation,
    question: str = "",
    choices: Sequence[Any] | None = None,
    *,
    concept: int | None = None,
    span: Span = None,
    **search: Any,
) -> Trace:
    """Rank the subcomponents that drive a PCD's answer, or one `concept`, then remove them and ask again.

    They are removed from the subject that is read, never from the decoder. `search` is as in `drivers.Search`.
    """
    settings, layer = Search(**search), pcd.config.read_layer
    upstream = _upstream(pcd, vpd)
    if concept is not None and concept not in range(len(pcd.encoder.weight)):
        raise ValueError(f"There is no concept {concept!r}. This PCD has {len(pcd.encoder.weight)}.")
    query = make_query(pcd, conversation, question, choices, span)
    example = query.example
    ids = torch.tensor([example.input_ids[: example.span.stop]])

    def activations() -> Float[Tensor, "read width"]:
        return vpd.masked.residual(layer, ids)[0, example.span.start :]

    def ask() -> Answered:
        return answer_batch(pcd, [query], pcd.encode(activations())[0][None], FREE_TOKENS)[0]

    def score() -> Float[Tensor, ""]:
        if concept is None:
            return answer_log_odds(pcd, example, before.tokens, pcd.encode(activations())[0])
        strengths = pcd.encoder.normalize(activations()) @ pcd.encoder.weight[concept] + pcd.encoder.bias[concept]
        return strengths.max()

    before = ask()
    finding = find_drivers(vpd, score, None, upstream & (firing_rates(vpd, ids) > 0), settings)
    with editing.applied(vpd, editing.remove_all(vpd, finding.members)):
        return Trace(**vars(finding), answer=before.answer, after=ask().answer, concept=concept)


def _upstream(pcd: PCD, vpd: VPDDecomposition) -> Bool[Tensor, " total"]:
    """The subcomponents in the blocks before the one whose input the PCD reads."""
    if not same_weights(pcd.config.subject_fingerprint or "", vpd.config.subject_fingerprint or ""):
        raise ValueError(
            f"The PCD's subject ({pcd.config.subject_id}) and the decomposition's ({vpd.config.subject_id}) differ."
        )
    earlier = {module for block in vpd.masked.blocks[: pcd.config.read_layer] for module in block.modules()}
    upstream = torch.tensor([vpd.components[name] in earlier for name, _ in vpd.unit_names()])
    if not upstream.any():
        raise ValueError(f"The PCD reads layer {pcd.config.read_layer}, and no earlier block's matrix is decomposed.")
    return upstream
