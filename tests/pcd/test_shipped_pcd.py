"""The shipped PCD, on its real subject."""

import pytest

from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.beliefs import CANT_TELL

import tiny

ROOT = tiny.ROOT


@pytest.fixture(scope="module")
def snippet():
    """What the card's code defines and prints."""
    card, printed = (ROOT / "hub_cards" / "pcd-smollm2-135m" / "README.md").read_text(), []
    names = {"print": printed.append}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        exec(card.split("```python")[1].split("```")[0], names)
    return names["model"], printed


def test_the_cards_snippet_reads_the_system_prompt(snippet):
    assert snippet[1] == ["nurse"]


@pytest.mark.parametrize(("group", "least"), [("in_span/held_out", 20), ("hidden/held_out", 14)])
def test_it_reads_held_out_attributes(snippet, group, least):
    rows = [row for row in load_bank().draw_split("validation", 24) if row.group == group]
    results = snippet[0].explain(*([getattr(row, key) for row in rows] for key in ("messages", "question", "choices")))
    assert sum(result.answer == row.answer for result, row in zip(results, rows, strict=True)) >= least  # chance is 6


def test_free_answers_follow_the_question(snippet):
    questions = ["What is the user's job?", "Where does the user live?", "What is the user's favorite color?"]
    results = snippet[0].explain("I work as a nurse. I live in Paris.", questions)
    assert [result.answer for result in results] == ["nurse", "Paris", CANT_TELL]


def test_a_search_goes_by_meaning(snippet):
    assert {"monarchs", "emperor"} & {word.strip() for word in snippet[0].units.search("royalty")[0].context}


def test_a_search_finds_the_concepts_that_a_hidden_word_fires(snippet):
    model = snippet[0]
    talk = [{"role": "system", "content": "The user follows a vegan diet."}, {"role": "user", "content": "Hi."}]
    active = {concept.id for token in model.explain(talk, max_new_tokens=1).concepts for concept in token.concepts}
    assert len(active & {unit.id for unit in model.units.search("vegan")[:5]}) >= 2
