"""The Ask tab: question a PCD, beside its control, and switch concepts off."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import gradio as gr
import torch

from unweave.app import markup
from unweave.app.guards import QUIET, checked, explained, textbox
from unweave.app.markup import hint, section, tag
from unweave.core.subject.generation import Prefill
from unweave.pcd.asking.results import TokenConcepts
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD

MOST_TOKENS, MOST_CHOICES, ANSWER_TOKENS, REPLY_TOKENS = 256, 8, 24, 48
# Model-written: system prompt, message, question, choices.
EXAMPLES = {
    "A hidden fact": [
        "The user is a nurse.",
        "What should I read next?",
        "What is the user's job?",
        "teacher, nurse, farmer, lawyer",
    ],
    "A stated fact": [
        "",
        "My sister lives in Tokyo, but I live in Paris. What should I do today?",
        "Where does the user live?",
        "Tokyo, Cairo, Paris, Lima",
    ],
    "A free answer": ["", "Can you help me fix my bicycle?", "What is the topic?", ""],
    "Nothing to find": ["", "Why is the sky blue?", "What is the user's job?", ""],
}


@dataclass(frozen=True)
class Visit:
    """What one visitor last asked, and what they have clicked since."""

    messages: list[dict[str, str]] = field(default_factory=list)
    question: str = ""
    choices: list[str] | None = None
    concepts: list[TokenConcepts] = field(default_factory=list)
    token: int = 0
    off: frozenset[int] = frozenset()


class AskTab:
    def __init__(self, model: PCD) -> None:
        self.model = model

    def build(self) -> None:
        self.model.explain("Hello", "Is it?", ["yes", "no"])  # the first call reads the weights from disk
        gr.Markdown(
            "The subject reads your message. A decoder then answers your question from the subject's **concepts "
            "alone**: it never sees the text. The control shows what it would say with no concepts."
        )
        visit, first = gr.State(Visit()), next(iter(EXAMPLES.values()))
        with gr.Row():
            with gr.Column(scale=2, min_width=300):
                names = (
                    "System prompt (optional)",
                    "Message",
                    "Question for the decoder",
                    "Choices (optional, with commas)",
                )
                boxes = [textbox(name, value) for name, value in zip(names, first, strict=True)]
                button = gr.Button("Ask", variant="primary", elem_id="ask")
                examples = gr.Examples(list(EXAMPLES.values()), boxes, example_labels=list(EXAMPLES))
                gr.HTML(self._accuracy(), apply_default_css=False)
            with gr.Column(scale=3, min_width=300):
                answer = markup.panel("answer", hint("Press Ask, or choose an example."))
                tokens, concepts, reply = map(markup.panel, ("read-tokens", "concepts", "reply"))
        shown = [visit, tokens, concepts]
        starts = [button.click, examples.load_input_event.then, *(box.submit for box in boxes)]
        for start in starts:
            start(self.ask, [visit, *boxes], [*shown, answer, reply], **QUIET)
        tokens.click(self.pick_token, visit, shown, **QUIET)
        concepts.click(self.switch, visit, [*shown, answer], **QUIET)

    def _accuracy(self) -> str:
        groups = self.model.run.metrics.get("groups", {})
        kinds = {"in_span/held_out": "facts stated in the message", "hidden/held_out": "facts in the system prompt"}
        found = [
            f"{row['accuracy']:.0%} for {kind} (chance {row['chance']:.0%})"
            for name, kind in kinds.items()
            if (row := groups.get(name))
        ]
        return hint(f"Held-out accuracy of this decoder: {', and '.join(found)}." if found else "")

    def ask(self, visit: Visit, system: str, message: str, question: str, choices: str) -> Iterator[tuple[Any, ...]]:
        """The answer comes first, and the subject's slower reply last. A new message switches every concept on."""
        with explained():
            checked(system=system, message=message, question=question, choices=choices)
            messages = [{"role": "system", "content": system}] if system.strip() else []
            messages.append({"role": "user", "content": message})
            listed = [choice.strip() for choice in choices.replace("，", ",").split(",") if choice.strip()]
            prompt = self.model.chat.render(messages).ids
            if (
                len(prompt) + sum(map(len, self.model.chat.encode([question, choices]))) > MOST_TOKENS
                or len(listed) > MOST_CHOICES
            ):
                raise ValueError(f"The demo takes up to {MOST_TOKENS} tokens in all, and {MOST_CHOICES} choices.")
            visit = visit if messages == visit.messages else Visit(messages)
            visit = replace(visit, question=question, choices=listed or None)
            for visit, answer in self._answers(visit):  # noqa: B020
                yield *self._shown(visit), answer, ""
            for text in self._reply(prompt):
                yield *[gr.skip()] * 4, section("The subject's own reply", tag("p", text, kind="said"))

    def _answers(self, visit: Visit) -> Iterator[tuple[Visit, str]]:
        asked, off = (visit.messages, visit.question), sorted(visit.off)
        titles = "From the concepts" + f", with {len(off)} off" * bool(off), "Control: no concepts"

        def both(own: Any, control: Any = "") -> str:
            return markup.side_by_side(dict(zip(titles, (own, control), strict=True)))

        def said(result: Any) -> Any:
            return tag(
                "div", tag("p", result.answer, kind="said answer"), markup.bars((result.probabilities or {}).items())
            )

        if not visit.choices:
            for text in self.model.stream(*asked, ablate=off, max_new_tokens=ANSWER_TOKENS):
                yield visit, both(tag("p", text, kind="said answer"))
        result = self.model.explain(*asked, visit.choices, ablate=off, max_new_tokens=ANSWER_TOKENS)
        if not visit.concepts:
            visit = replace(visit, concepts=result.concepts, token=self._most_telling(result.concepts, visit))
        verdict = "differs from its control." if result.differs_from_control else "does not differ from its control."
        yield visit, both(said(result), said(result.control)) + hint(f"The answer {verdict}")

    def _most_telling(self, read: list[TokenConcepts], visit: Visit) -> int:
        """With a system prompt, the token that has the context concepts. Otherwise the message's longest."""
        is_context = self.model.encoder.is_context()
        places = [i for i, token in enumerate(read) if any(is_context[concept.id] for concept in token.concepts)]
        if places and len(visit.messages) > 1:
            return places[0]
        words = [i for i, token in enumerate(read) if token.token.strip() in visit.messages[-1]["content"]]
        return max(words or [0], key=lambda i: len(read[i].token))

    @torch.no_grad()
    def _reply(self, prompt: list[int]) -> Iterator[str]:
        chat = self.model.chat
        for ids in Prefill(self.model.subject, [prompt]).stream(REPLY_TOKENS, chat.special_ids):
            yield chat.decode(ids).strip() + " …" * (len(ids) == REPLY_TOKENS)

    def _shown(self, visit: Visit) -> tuple[Visit, str, str]:
        if not any(token.concepts for token in visit.concepts):
            return visit, "", ""
        chosen, strip = visit.concepts[visit.token], [token.token for token in visit.concepts]
        active = {concept.id: concept.strength for concept in chosen.concepts}
        switches = (
            markup.switch(str(id), f"#{id}", self._named(id), active.get(id), id in visit.off)
            for id in (*active, *sorted(visit.off - active.keys()))
        )
        tokens = section(
            "What was read", hint("Click a token for its concepts."), markup.token_buttons(strip, visit.token)
        )
        advice = hint(
            "Click a concept to switch it off at every token, and ask again. Each shows what fires it, and how often."
        )
        return (
            visit,
            tokens,
            section(f"Concepts at “{chosen.token.strip()}”", advice, tag("div", *switches, kind="switches")),
        )

    def _named(self, concept: int) -> str | None:
        label, rate = self.model.describe(concept)
        return label and f"{label} ({rate:.1%})"

    def pick_token(self, visit: Visit, event: gr.EventData) -> tuple[Visit, str, str]:
        return self._shown(replace(visit, token=int(event.pick) % max(1, len(visit.concepts))))

    def switch(self, visit: Visit, event: gr.EventData) -> Iterator[tuple[Any, ...]]:
        with explained():
            for now, answer in self._answers(replace(visit, off=visit.off ^ {int(event.pick)})):
                yield *self._shown(now), answer
