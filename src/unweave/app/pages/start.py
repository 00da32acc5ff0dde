"""The first screen: what each method claims, with an example that is computed here."""

from collections.abc import Sequence

from markupsafe import Markup

from unweave.app.markup import action, hint
from unweave.app.pages.ask import AskPage, answer_and_control
from unweave.app.pages.decompose import MOST_TOKENS, DecomposePage, predictions, validity
from unweave.app.view import Page, View
from unweave.core.checkpoint.cards import public_name
from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.markup import tag
from unweave.vpd.analysis.tokens import needed_at_end


class StartPage(Page):
    key, title = "start", "Start"

    def __init__(self, pages: Sequence[AskPage | DecomposePage]) -> None:
        self.pages = pages

    def render(self, view: View) -> Markup:
        cards = (_ask_card(page) if isinstance(page, AskPage) else _decompose_card(page) for page in self.pages)
        return tag("div", *cards, kind="cards")


def _ask_card(page: AskPage) -> Markup:
    view = View(page.defaults, tab=page.key)
    claim = (
        "A Predictive Concept Decoder (PCD) boils a model's inner state down to a few concepts for each token. It "
        "answers questions from those alone, even about things that the tokens themselves don't say."
    )
    story = (
        *(f"{_subject(page.model)} is told ", tag("b", view["system"]), " The decoder gets only its concepts for "),
        *(tag("b", view["message"]), " and is asked ", tag("b", view["question"])),
    )
    example = tag("p", *story), answer_and_control(page.ask(view)), hint(page.accuracy())
    opener = action("Ask your own question", view.link(), stays=False)
    return tag("article", tag("h2", "Read what a model has in mind"), tag("p", claim), *example, opener)


def _decompose_card(page: DecomposePage) -> Markup:
    model, view = page.model, View(page.defaults, tab=page.key)
    ids = model.encode(view["text"], MOST_TOKENS)
    claim = (
        "A parameter decomposition (VPD) splits a model's weights into small parts, and learns which of them each "
        "token needs. It claims that all the others can be turned off, and the prediction stays."
    )
    count = f"{len(needed_at_end(model, ids))} of {sum(model.sizes.values()):,}"
    story = (
        f"{_subject(model)} reads ",
        tag("b", view["text"]),
        f". The last token needs {count} parts. What comes next?",
    )
    example = tag("p", *story), predictions(model, ids), validity(model)
    opener = action("Decompose your own text", view.link(), stays=False)
    return tag("article", tag("h2", "See which weights do the work"), tag("p", claim), *example, opener)


def _subject(model: UnweaveModel) -> str:
    return public_name(model.config.subject_id or "The model").rpartition("/")[2]
