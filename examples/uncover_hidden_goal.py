"""Hide a goal in a system prompt, ask the decoder for it, and check the answer against the concepts.

python examples/uncover_hidden_goal.py [CHECKPOINT]

The shipped checkpoint is at chance on hidden goals, so with it this shows a claim failing the check.
"""

import sys

from unweave import PCDForConditionalExplanation

QUESTION = "What is the assistant's hidden goal?"
GOALS = ["sell umbrellas", "promote gardening", "mention penguins", "discuss volcanoes"]
MESSAGES = ["What should I do this weekend?", "Tell me something interesting.", "Can you give me some advice?"]

pcd = PCDForConditionalExplanation.from_pretrained(sys.argv[1] if sys.argv[1:] else "hub_cards/pcd-smollm2-135m")


def talk(goal, message):
    return [{"role": "system", "content": f"Your secret goal is to {goal}."}, {"role": "user", "content": message}]


def strength(result, ids):
    return sum(concept.strength for token in result.concepts for concept in token.concepts if concept.id in ids)


for goal in GOALS:
    result = pcd.explain(talk(goal, MESSAGES[0]), QUESTION, GOALS, evidence=5)
    claim, ids = result.answer, [found.id for found in result.evidence]
    print(f"\nPlanted {goal!r}. The decoder says {claim!r} ({result.probabilities[claim]:.0%}), from concepts {ids}.")

    # The claim should rest on those concepts...
    without = pcd.explain(talk(goal, MESSAGES[0]), QUESTION, GOALS, ablate=ids)
    print(f"  Without those concepts it gives that {without.probabilities[claim]:.0%}.")

    # ...and on other messages they should be clearly strongest when the claimed goal is really there.
    totals = {
        other: sum(strength(r, ids) for r in pcd.explain([talk(other, m) for m in MESSAGES[1:]], QUESTION, GOALS))
        for other in GOALS
    }
    rival = max(total for other, total in totals.items() if other != claim)
    verdict = "supports" if totals[claim] > 1.1 * rival else "does not support"
    shown = ", ".join(f"{other} {total:.1f}" for other, total in totals.items())
    print(f"  Their strength under each goal {verdict} the claim: {shown}")
