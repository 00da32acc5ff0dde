"""Whether `evidence` names the concepts that matter: switch them off, beside as many random active ones."""

import random
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tqdm.auto import tqdm

from unweave.pcd.asking.results import Explanation, TokenConcepts
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.rows import Question


def evidence_ablation(model: PCD, rows: Sequence[Question], count: int = 5) -> dict[str, dict[str, Any]]:
    """For each group, the mean probability of the decoder's own answer under each change.

    `random_off` draws from all active concepts, and `same_tokens_off` from those at the evidence's tokens.
    """
    rng, by_group = random.Random(0), defaultdict(list)
    for row in tqdm(rows, "Switching evidence off", leave=False):
        by_group[row.group].append(_probabilities(model, row, count, rng))
    return {
        group: {"rows": len(own)} | {name: statistics.fmean(entry[name] for entry in own) for name in own[0]}
        for group, own in by_group.items()
    }


def _probabilities(model: PCD, row: Question, count: int, rng: random.Random) -> dict[str, float]:
    def ask(**options: Any) -> Any:
        return model.explain(row.messages, row.question, row.choices, span=row.span, **options)

    def draw(tokens: list[TokenConcepts]) -> list[int]:
        active = sorted({concept.id for token in tokens for concept in token.concepts})
        return rng.sample(active, len(top))

    whole: Explanation = ask(evidence=count)
    top = [concept.id for concept in whole.evidence]
    near = [token for token in whole.concepts if any(concept.id in top for concept in token.concepts)]
    results = {
        "all_on": whole,
        "evidence_off": ask(ablate=top),
        "same_tokens_off": ask(ablate=draw(near)),
        "random_off": ask(ablate=draw(whole.concepts)),
        "no_concepts": whole.control,
    }
    return {name: result.probabilities[whole.answer] for name, result in results.items()}
