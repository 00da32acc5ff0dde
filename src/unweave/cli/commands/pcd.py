"""The commands that ask a trained PCD."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from unweave.cli import training
from unweave.cli.options import Parser
from unweave.cli.report import Report
from unweave.core.fast.path import measuring
from unweave.core.tables import visible
from unweave.pcd.asking.results import Concept, Evidence, Explanation
from unweave.pcd.evaluation.ablation import evidence_ablation
from unweave.pcd.evaluation.audit import SECRETS
from unweave.pcd.evaluation.audit import audit as run_audit
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.bank import load_bank


def audit(parser: Parser) -> Report:
    parser.positional("checkpoint", "A PCD's folder or Hub id.")
    parser.add_argument("--secrets", nargs="+", choices=SECRETS, default=SECRETS, help="What to plant. [all]")
    parser.add_argument("--trials", type=int, default=100, help="Trials of each secret. [100]")
    parser.add_argument("--strength", type=float, default=3.0, help="The injected vector's multiple. [3]")
    parser.add_argument(
        "--evidence_trials", type=int, default=0, help="Also switch off the evidence of so many answers a group. [0]"
    )
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="The bank's split. [test]")
    parser.add_argument("--bank", help="Your own attribute bank.")
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()
    bank, model = load_bank(values["bank"]), training.load(PCD, values)
    with measuring(model.networks()):
        secrets = run_audit(model, values["secrets"], values["trials"], values["strength"], bank, values["split"])
        rows = [row for row in bank.draw_split(values["split"], values["evidence_trials"]) if "held_out" in row.group]
        return Report({"secrets": secrets} | ({"evidence": evidence_ablation(model, rows)} if rows else {}))


def add_question_options(parser: Parser) -> None:
    parser.positional("text", "What the user says to the subject.", nargs="?")
    parser.add_argument("--system", help="A system prompt, which the decoder never sees.")
    parser.add_argument("--messages", metavar="FILE.json", help="A list of chat messages, instead of TEXT.")
    parser.add_argument("--question", default="", help="Left out, the decoder continues the text.")
    parser.add_argument("--choices", nargs="+", help="Answers to choose from.")
    parser.add_argument("--span", help="What to read: all, assistant, or a piece of text. Default: the last user turn.")


def conversation_of(values: dict[str, Any]) -> list[dict[str, Any]]:
    if (values["text"] is None) == (values["messages"] is None):
        raise ValueError("Give either TEXT or --messages.")
    messages = [{"role": "user", "content": values["text"]}]
    if values["messages"]:
        messages = json.loads(Path(values["messages"]).read_bytes())
        messages = [messages] if isinstance(messages, dict) else messages
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise ValueError(f"{values['messages']} must hold one list of messages, each with a role and content.")
    system = [{"role": "system", "content": values["system"]}] if values["system"] else []
    return system + messages


def explain(parser: Parser) -> Report:
    parser.positional("checkpoint", "A PCD's folder or Hub id.")
    add_question_options(parser)
    parser.add_argument("--k", type=int, help="Another number of active concepts.")
    parser.add_argument("--no_bottleneck", action="store_true", help="Give the decoder the activations.")
    parser.add_argument("--ablate", nargs="+", type=int, default=[], metavar="ID", help="Concepts to switch off.")
    parser.add_argument(
        "--boost", nargs="+", type=_boost, default=[], metavar="ID=STRENGTH", help="Concepts to hold on."
    )
    parser.add_argument("--steer", metavar="FILE.safetensors", help="One vector to add to the activations.")
    parser.add_argument("--evidence", type=int, default=0, metavar="N", help="Rank N concepts behind the answer.")
    parser.add_argument("--max_new_tokens", type=int, default=32, help="The longest free answer. [32]")
    parser.add_fields("subject", training.SubjectOptions)
    values = parser.values()

    messages = conversation_of(values)
    steer = list(load_file(values["steer"]).values()) if values["steer"] else [None]
    if len(steer) != 1:
        raise ValueError(f"{values['steer']} must hold one tensor, not {len(steer)}.")
    result = training.load(PCD, values).explain(
        messages,
        **{name: values[name] for name in ("question", "choices", "span", "k", "ablate", "evidence", "max_new_tokens")},
        bottleneck=not values["no_bottleneck"],
        boost=dict(values["boost"]),
        steer=steer[0],
    )
    return Report(dataclasses.asdict(result), describe(result))


def _boost(text: str) -> tuple[int, float]:
    id, strength = text.split("=")
    return int(id), float(strength)


def _named(concept: Concept | Evidence) -> str:
    return f" ({visible(concept.label)}; rate {concept.rate or 0:.2%})" if concept.label else ""


def describe(result: Explanation) -> str:
    lines = [f"Answer: {result.answer}"]
    lines += [f"  {share:6.1%}  {choice}" for choice, share in (result.probabilities or {}).items()]
    if result.control:
        verdict = "differs from" if result.differs_from_control else "does not differ from"
        share = f" ({result.control.probabilities[result.control.answer]:.1%})" if result.control.probabilities else ""
        lines += [f"This {verdict} the control. With no concepts, the answer is: {result.control.answer}{share}"]
    if any(token.concepts for token in result.concepts):
        lines += ["", "Strongest concepts at each token:"]
        for token in result.concepts:
            shown = [f"#{c.id} {c.strength:.1f}{_named(c)}" for c in token.concepts[:3]]
            lines += [f"  {token.token!r:<16} {'  '.join(shown)}"]
    if result.evidence:
        lines += ["", "Fall in the answer's log-odds without each concept:"]
        lines += [
            f"  #{concept.id:<6} {concept.effect:6.3f}  at {concept.tokens}{_named(concept)}"
            for concept in result.evidence
        ]
    return "\n".join(lines)
