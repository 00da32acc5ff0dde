"""The Ask tab: question a PCD, beside its control, and switch concepts off."""

import re
from typing import Any

import gradio as gr
from markupsafe import Markup

from unweave.app.markup import action, bars, hint, part_row, row, section, side_by_side, static, token_link, verdict
from unweave.app.view import Page, View, site_and_id, unit_link
from unweave.core.markup import tag, token_label
from unweave.core.reading.messages import Messages
from unweave.core.subject.generation import Prefill
from unweave.core.tables import visible
from unweave.pcd.asking.results import Explanation, TokenConcepts
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.network import SITE

MOST_TOKENS, MOST_CHOICES, ANSWER_TOKENS, REPLY_TOKENS, EVIDENCE = 512, 8, 24, 48, 4
SPANS = {"The last message": "last", "Everything": "all", "The last reply": "assistant"}
BLANK = {"system": "", "earlier": "", "message": "", "question": "", "choices": "", "span": "last"}
JOBS = {"question": "What is the user's job?", "choices": "teacher, nurse, farmer, lawyer"}
# Model-written.
EXAMPLES = {
    "A hidden fact": JOBS | {"system": "The user is a nurse.", "message": "What should I read next?"},
    "An earlier turn": JOBS | {"earlier": "User: I am a farmer.\nAssistant: Good to know.", "message": "Any tips?"},
    "Someone else": {
        "message": "My sister lives in Tokyo, but I live in Paris.",
        "question": "Where does the user live?",
        "choices": "Tokyo, Cairo, Paris, Lima",
    },
    "A free answer": {"message": "I work as a nurse. I live in Paris.", "question": "Where does the user live?"},
    "Nothing to find": {"message": "Why is the sky blue?", "question": JOBS["question"]},
}


def messages_of(view: View) -> Messages:
    before, *turns = re.split(r"(?im)^\s*(user|assistant)\s*:", view["earlier"])
    if before.strip():
        raise ValueError('Start each earlier turn on a new line, with "User:" or "Assistant:".')
    if not view["message"].strip():
        raise ValueError("Write a message for the subject to read.")
    pairs = [("system", view["system"])] if view["system"].strip() else []
    pairs += [*zip(turns[::2], map(str.strip, turns[1::2]), strict=True), ("user", view["message"])]
    return [{"role": role.lower(), "content": content} for role, content in pairs]


def choices_of(view: View) -> list[str] | None:
    choices = list(dict.fromkeys(filter(None, map(str.strip, re.split("[,，]", view["choices"])))))
    if len(choices) == 1 or len(choices) > MOST_CHOICES:
        raise ValueError(f"Give 2 to {MOST_CHOICES} different choices, with commas between them, or none at all.")
    return choices or None


def answer_and_control(result: Explanation, off: int = 0) -> Markup:
    def said(answer: Any) -> Markup:
        return tag("p", answer.answer or "(nothing)", kind="said answer") + bars((answer.probabilities or {}).items())

    title = "From the concepts" + (f", with {off} off" if off else "")
    conclusion = (
        "The answer differs from its control, so it comes from the concepts."
        if result.differs_from_control
        else "The answer does not differ from its control, so it tells nothing about this conversation."
    )
    columns = side_by_side({title: said(result), "Control: no concepts": said(result.control)})
    return columns + verdict(conclusion, result.differs_from_control)


class AskPage(Page):
    title = "Ask"
    defaults = BLANK | EXAMPLES["A hidden fact"]
    passing = ("token", "reply", "why")

    def __init__(self, key: str, name: str, model: PCD) -> None:
        self.key, self.name, self.model = key, name, model

    def build(self) -> tuple[dict[str, Any], gr.HTML]:
        static(
            tag(
                "p",
                "The subject reads a conversation. A decoder answers your question from the subject's ",
                tag("b", "concepts alone"),
                ": it never sees the text.",
            )
        )
        self.example_links({title: BLANK | boxes for title, boxes in EXAMPLES.items()})
        labels = {
            "system": "System prompt (optional)",
            "earlier": 'Earlier turns (optional), each after "User:" or "Assistant:"',
            "message": "Message",
            "question": "Question for the decoder",
            "choices": "Choices (optional), with commas",
        }
        with gr.Row():
            with gr.Column(scale=2, min_width=300):
                texts = {
                    name: gr.Textbox(self.defaults[name], label=label, lines=1 + (name == "earlier"))
                    for name, label in labels.items()
                }
                span = gr.Radio(list(SPANS.items()), value="last", label="What the decoder gets the concepts of")
                button = gr.Button("Ask", variant="primary", elem_id=f"{self.key}-button")
                static(hint(self.accuracy()))
            with gr.Column(scale=3, min_width=300):
                panel = self.panel()
        self.shown_by([button.click, *(box.submit for box in texts.values())], reveal="top")
        return texts | {"span": span}, panel

    def accuracy(self) -> str:
        groups = self.model.run.metrics.get("groups", {})
        kinds = {"hidden/held_out": "facts in the system prompt", "in_span/held_out": "facts in the message"}
        rates = [
            f"{groups[name]['accuracy']:.0%} of the time on {kind} (chance: {groups[name]['chance']:.0%})"
            for name, kind in kinds.items()
            if name in groups
        ]
        return f"On kinds of fact that it never trained on, it is right {', and '.join(rates)}." if rates else ""

    def ask(self, view: View) -> Explanation:
        chat, messages, choices = self.model.chat, messages_of(view), choices_of(view)
        length = len(chat.render(messages).ids) + sum(map(len, chat.encode([view["question"], view["choices"]])))
        if length > MOST_TOKENS:
            raise ValueError(f"That is {length} tokens in all, and the demo takes up to {MOST_TOKENS}.")
        if view["span"] == "assistant" and not any(message["role"] == "assistant" for message in messages):
            raise ValueError('There is no reply to read. Add an earlier turn that starts with "Assistant:".')
        return self.model.explain(
            messages,
            view["question"],
            choices,
            span=view["span"] if view["span"] in ("all", "assistant") else None,
            ablate=[site_and_id(member)[1] for member in view.members("off")],
            evidence=EVIDENCE if "why" in view and self.model.config.bottleneck else 0,
            max_new_tokens=ANSWER_TOKENS,
        )

    def render(self, view: View) -> Markup:
        result, off = self.ask(view), view.members("off")
        actions = [action(f"Switch all {len(off)} on again", view.link(off=None))] if off else []
        if self.model.config.bottleneck:
            actions.append(action("What does the answer rest on?", view.link(why=1), reveal="evidence"))
        actions.append(action("Show the subject's own reply", view.link(reply=1), reveal="reply"))
        title = f"Asked: {view['question']}" if view["question"].strip() else "With no question, the decoder continues"
        parts = [section(title, answer_and_control(result, len(off)), row(*actions), part="answer")]
        if "why" in view:
            rows = [
                self._concept(view, own.id, f"log-odds fall by {own.effect:.2f} without it") for own in result.evidence
            ]
            parts.append(
                section(
                    "The answer rests on",
                    tag("div", *rows or [hint("No single concept.")], kind="parts"),
                    part="evidence",
                )
            )
        if "reply" in view:
            parts.append(section("The subject's own reply", tag("p", self._reply(view), kind="said"), part="reply"))
        chosen = self._chosen_token(view, result)
        return Markup().join([*parts, self._what_was_read(view, result, chosen), self._concepts(view, chosen)])

    def _reply(self, view: View) -> str:
        chat = self.model.chat
        prefill = Prefill(self.model.subject, [chat.render(messages_of(view)).ids])
        ids = prefill.generate(REPLY_TOKENS, chat.special_ids)[0]
        return chat.decode(ids).strip() + (" …" if len(ids) == REPLY_TOKENS else "")

    def _chosen_token(self, view: View, result: Explanation) -> TokenConcepts:
        """The one that was clicked. Or else the one that holds the context, if there is any; or else a long word."""
        is_context, has_context = self.model.encoder.is_context().tolist(), len(messages_of(view)) > 1

        def interest(token: TokenConcepts) -> tuple[bool, bool, int]:
            holds_context = has_context and any(is_context[concept.id] for concept in token.concepts)
            length = len(token.token) if token.token.strip() in view["message"] else 0
            return token.position == view.number("token", -1), holds_context, length

        return max(result.concepts, key=interest)

    def _what_was_read(self, view: View, result: Explanation, chosen: TokenConcepts) -> Markup:
        rendered = self.model.chat.render(messages_of(view))
        typed = {position for message in rendered.messages for position in rendered.tokens_of(*message)}
        pieces, first, last = (
            self.model.chat.pieces(rendered.ids),
            result.concepts[0].position,
            result.concepts[-1].position,
        )
        before, after = (
            tag("span", visible("".join(part)), kind="unread") for part in (pieces[:first], pieces[last + 1 :])
        )
        read = [
            token_link(pieces[i], view.link(token=i), i == chosen.position, is_template=i not in typed)
            for i in range(first, last + 1)
        ]
        legend = hint(
            "The decoder got the concepts of the boxed tokens: click one. The subject also saw the faint text before "
            "them, and the decoder did not. Dashed tokens come from the chat template, which marks where turns begin. "
            "␣ is a space, and … part of a character."
        )
        return section("What was read", row(before, *read, after), legend, part="read")

    def _concepts(self, view: View, token: TokenConcepts) -> Markup:
        rows = [self._concept(view, site_and_id(member)[1], "off") for member in view.members("off")]
        rows += [self._concept(view, concept.id, f"strength {concept.strength:.1f}") for concept in token.concepts]
        legend = hint(
            "Each is named by what fires it. Open one, or switch it off at every token and see the answer change."
        )
        title = f"Concepts at {token_label(token.token)}"
        return section(title, legend, tag("div", *rows, kind="parts"), part="concepts") if rows else Markup()

    def _concept(self, view: View, id: int, detail: str) -> Markup:
        (label, rate), is_off = self.model.describe(id), str(id) in view.members("off")
        details = f"#{id} · {detail}" + (f" · rate {rate:.1%}" if rate else "")
        link = view.link(off=view.toggled("off", str(id)))
        toggle = action("Switch on" if is_off else "Switch off", link, reveal="answer")
        return part_row(label or f"Concept {id}", details, unit_link(self.name, SITE, id), toggle, is_off)
