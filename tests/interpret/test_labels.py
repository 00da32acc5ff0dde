"""Harvesting, summaries, labels and their scores, and how they travel with a checkpoint."""

import random
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from unweave import LabelArguments, label_units
from unweave.core.checkpoint.modeling import Activations
from unweave.core.checkpoint.unit import Unit
from unweave.core.checkpoint.units import Units
from unweave.core.data.chat import ChatFormat
from unweave.core.data.corpus import Corpus
from unweave.interpret import scoring
from unweave.interpret.descriptions import CUES, TokenCounts, ordered_rightly
from unweave.interpret.firings import LENGTH, Firings
from unweave.interpret.harvest import TOP, Harvest, Window
from unweave.interpret.summaries import summarize

import tiny

CHAT = ChatFormat(tiny.tokenizer())
WORDS = dict(zip(tiny.WORDS[:8], (ids[0] for ids in CHAT.encode([f" {w}" for w in tiny.WORDS[:8]])), strict=True))
TEXTS = [re.sub("|".join(WORDS), "the", text) for text in tiny.texts(400, 40)]
TEXTS = [text.replace(" and ", f" {word} ", 1) for text, word in zip(TEXTS, [*WORDS] * 50, strict=True)]


def word_detectors():
    """A model whose concept i fires at the i-th of `WORDS`, and nowhere else."""
    model, ids = tiny.pcd(), torch.tensor(list(WORDS.values()))

    def unit_activations(batch):
        places = (batch[..., None] == ids).nonzero()
        return {"concepts": Activations(places, 1 + places[:, 1] / 100)}

    model.unit_activations = unit_activations
    return model


class Oracle:
    """Reads the prompts as a perfect LLM would."""

    name, calls = "oracle", 0

    def generate(self, conversations, max_new_tokens):
        self.calls += len(conversations)
        return [re.search(r"<<(\w+)>>", talk[-1]["content"])[1] + ".\nMore words" for talk in conversations]

    def score(self, prompts, openings, choices):
        self.calls += len(prompts)
        return [self.answer(prompt) for prompt in prompts]

    def answer(self, prompt):
        *lines, last = prompt.split("\n")
        if asked := re.search(r"this: (.*)\?", last):
            return [1.0, 0.0] if asked[1] in lines[0] else [0.0, 1.0]
        marked = [re.search("<<(.*?)>>", line + "<<>>")[1] for line in lines]
        return [float(marked.count(word) == 1) for word in marked]


def labelled(llm, journal=None):
    return label_units(word_detectors(), LabelArguments(), TEXTS, llm, journal)


def test_a_perfect_judge_scores_1_and_shuffled_labels_score_chance():
    units = labelled(Oracle())
    assert [(unit.id, unit.label, unit.summary) for unit in units.values()] == [(i, w, w) for i, w in enumerate(WORDS)]
    means = {name: row["mean"] for name, row in units.report["scores"].items() if "description" not in name}
    assert means == {"detection": 1, "intruder": 1, "detection_shuffled": pytest.approx(0.5, abs=0.1)}
    assert units.report["unparsed"] == 0


def test_a_constant_judge_scores_chance_and_its_labels_are_not_shown():
    judge = Oracle()
    judge.generate = lambda talks, limit: ["fruit"] * len(talks)
    judge.answer = lambda prompt: [1.0, 0.0] if "Does" in prompt else [1.0, 0, 0, 0, 0]
    units = labelled(judge)
    assert {(unit.detection, unit.detection_shuffled) for unit in units.values()} == {(0.5, 0.5)}
    assert units.report["scores"]["intruder"]["mean"] < 0.45 and units["concepts", 0].name == "apple"


def test_replies_that_cannot_be_parsed_are_counted():
    judge, write, answer = Oracle(), Oracle().generate, Oracle().answer
    judge.generate = lambda talks, limit: [reply if i % 2 else "..." for i, reply in enumerate(write(talks, limit))]
    judge.answer = lambda prompt: answer(prompt) if "Does" in prompt else None
    report = labelled(judge).report
    assert (report["labelled"], report["unparsed"], report["replies"]) == (4, 4 + 4 * 3, 8 + 4 * (24 + 3))
    assert "intruder" not in report["scores"]


def test_an_interrupted_job_resumes_and_pays_for_no_reply_twice(tmp_path):
    whole, first, second, journal = Oracle(), Oracle(), Oracle(), tmp_path / "journal"
    first.score = lambda *asked: Oracle.score(first, *asked) if first.calls < 60 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        labelled(first, journal)
    (journal / "killed.draft").write_text('{"cut sh')
    assert labelled(second, journal) == labelled(whole)
    assert first.calls + second.calls == whole.calls


@given(st.lists(st.integers(0, LENGTH - 1), min_size=1, max_size=3, unique=True), st.integers(0, 99))
def test_a_decoy_has_as_many_marks_as_a_firing_text(places, seed):
    ids = tuple(WORDS["apple"] for _ in range(LENGTH))
    firing = Window(ids, tuple(float(i in places) for i in range(LENGTH)))
    silent = Window((WORDS["river"],) * LENGTH, (0.0,) * LENGTH)
    question = scoring.intruder_question(CHAT, [firing] * 4, silent, random.Random(seed))
    lines = question.prompt.split("\n")[:-1]
    assert len({sum(len(run.split()) for run in re.findall("<<(.*?)>>", line)) for line in lines}) == 1
    assert [i for i, line in enumerate(lines) if "river" in line] == [question.right]


def test_the_corpus_cannot_forge_marks_or_lines_in_a_prompt():
    ids = CHAT.encode(["<<x>>\n2. y"])[0]
    line = scoring.excerpt(CHAT, Window(tuple(ids), (0.0,) * len(ids)), len(ids) - 1)
    assert not set("<>\n") & set(line) and line.endswith("2. y")


def test_the_harvest_equals_brute_force_and_does_not_grow(make):
    model, generator = make(), torch.Generator().manual_seed(0)
    windows = torch.randint(tiny.VOCAB, (300, 9), generator=generator)
    windows[:, 4] = 1  # a separator, as in packed text
    dense = torch.cat(
        [
            torch.zeros(300, 9, size).index_put_(found.indices.unbind(1), found.values)
            for size, found in zip(model.sizes.values(), model.unit_activations(windows).values(), strict=True)
        ],
        -1,
    )
    dense = (dense.relu() * (windows > 4)[..., None])[:, 1:]

    def held(harvest):
        parts = [*vars(harvest).values(), *vars(harvest.top).values(), *vars(harvest.sampled).values()]
        return sum(part.nbytes if torch.is_tensor(part) else len(repr(part)) * isinstance(part, list) for part in parts)

    harvest = Harvest(model, length=8)
    for batch in windows[:30].split(7):
        harvest.add(Firings.of(model, batch, 8))
    small = held(harvest)
    for batch in windows[30:].split(7):
        harvest.add(Firings.of(model, batch, 8))
    assert held(harvest) == small
    assert torch.equal(harvest.counts, (dense > 0).sum((0, 1))) and harvest.tokens == (windows[:, 1:] > 4).sum()
    for unit in range(0, dense.shape[-1], 7):
        peaks = dense[..., unit].amax(1).topk(TOP).values
        top = harvest.top.windows(unit)
        assert [max(window.activations) for window in top] == pytest.approx(peaks[peaks > 0].tolist(), abs=1e-4)
        for window in top + harvest.sampled.windows(unit) + harvest.silent(unit):
            row = (windows[:, 1:] == torch.tensor(window.ids)).all(1).nonzero().item()
            assert window.activations == pytest.approx(dense[row, :, unit].tolist(), abs=1e-4)
        shown, tested = harvest.examples(unit)
        assert not {window.ids for window in shown} & {window.ids for window in tested}


def test_summaries_say_how_typical_their_tokens_are():
    assert summarize([(" cat", 0.3), ("cat", 0.1), (" dog", 0.1), ("\n", 0.1)], [], 0.01) == "cat, dog, “\\n”"
    thin = [(letter, 0.01) for letter in "abcde"]
    assert summarize(thin, thin, 0.01) == "varied: a, b, c, d" and summarize(thin, [("of", 0.9)], 0.01) == "after of"
    assert summarize(thin, [], 0.9) == "most tokens"


def test_descriptions_are_scored_on_other_text_and_faint_units_are_not_live():
    model, ids = tiny.pcd(), torch.tensor(list(WORDS.values()))

    def unit_activations(batch):
        """Units 0 to 7 fire at a word, 8 after one, 9 at random, and 10 too faintly to count."""
        after, noise = batch.roll(1, 1) == ids[0], torch.rand(batch.shape) < 0.1
        places = torch.cat([batch[..., None] == ids, torch.stack([after, noise, noise], -1)], -1).nonzero()
        return {"concepts": Activations(places, torch.where(places[:, 2] == 10, 1e-6, 3e-3))}

    model.unit_activations = unit_activations
    units = list(label_units(model, LabelArguments(), TEXTS).values())
    assert [unit.id for unit in units] == list(range(10)) and units[8].summary == "after apple"
    assert all(unit.description_score > 0.95 for unit in units[:9] if unit.description_score is not None)
    assert units[9].description_score == pytest.approx(0.5, abs=0.1)
    assert model.units.report["scores"]["description_shuffled"]["mean"] == pytest.approx(0.5, abs=0.15)
    assert all(max(shown.activations) > 0 for unit in units for shown in unit.examples)


def test_the_texts_that_describe_and_those_that_test_share_no_document():
    model = tiny.pcd()
    corpus = Corpus(model, LabelArguments(), 4, [], [[id] * 8 for id in range(5, 205)])
    describing, testing = ({int(row[0]) for row in corpus.once(0, count)} for count in (0, 999))
    assert len(describing) > 150 and len(testing) > 15 and not describing & testing


def test_a_search_finds_like_words_after_the_word_itself_and_no_matrix_names():
    model = tiny.vpd(tiny.subject("qwen2", hidden_size=128), matrices=["1.mlp"])
    E, others = model.subject.net.get_input_embeddings().weight, [w for w in model.chat.words if w not in WORDS]
    E.data[WORDS["lemon"]] = E[WORDS["apple"]] + 0.3 * E[WORDS["river"]]
    words = ["lemon", "apple", *others, *(model.chat.token_text(id) for id in range(40, 120))]
    site = "model.layers.1.mlp.up_proj"
    model.units = Units(Unit(site, id, 0.01, 1, [word], word) for id, word in enumerate(words))
    assert [unit.summary for unit in model.units.search("apple")] == ["apple", "lemon"]
    assert len(model.units.search("up_proj")) == len(words) > len(model.units.search("mlp"))
    assert model.units["1.mlp.up_proj", 1] is model.units[site, 1] and len(repr(model.units)) < 30


@given(st.lists(st.integers(0, 3), min_size=2, max_size=9), st.data())
def test_a_score_is_the_share_of_pairs_in_the_right_order(scores, data):
    firing = data.draw(st.integers(1, len(scores) - 1))
    wins = [(on > off) + (on == off) / 2 for on in scores[:firing] for off in scores[firing:]]
    assert ordered_rightly(scores, firing) == pytest.approx(sum(wins) / len(wins))


def test_chinese_emoji_and_markup_stay_as_typed(make):
    text = "<b>你好🙂</b> & "
    units = label_units(make(), LabelArguments(), [f"{i}{text * 30}" for i in range(5)])
    inner = ["".join(shown.tokens[4:-4]) for unit in units.values() for shown in unit.examples]
    assert any("你好🙂" in line for line in inner) and not any("\ufffd" in line for line in inner)
    assert not any("\ufffd" in unit.summary for unit in units.values())


def test_labels_travel_with_their_weights_and_no_others(make, subject_folder, tmp_path):
    model = make(subject_folder)
    units, load = label_units(model, LabelArguments(tokens=2000), tiny.texts()), type(model).from_pretrained
    for dtype in ("bfloat16", "float16"):
        model.save_pretrained(tmp_path / "saved", dtype=dtype)
        assert load(tmp_path / "saved").units == units
    size = (tmp_path / "saved" / "model.safetensors").stat().st_size
    load(tmp_path / "saved").export(tmp_path / "shared", "user/name")
    assert (tmp_path / "shared" / "model.safetensors").stat().st_size == size
    shared = load(tmp_path / "shared").units
    assert shared.keys() == units.keys() and not any(unit.examples for unit in shared.values())

    with pytest.warns(UserWarning, match="describe other weights"):
        tiny.trainer(model, tmp_path, learning_rate=0.01).train()
    model.save_pretrained(tmp_path / "saved")
    with pytest.warns(UserWarning, match="describe other weights"):
        assert not model.units and not load(tmp_path / "saved").units
    (tmp_path / "saved" / "units.parquet").write_bytes(b"PAR1")
    with pytest.raises(ValueError, match=r"labels in .* are damaged"):
        load(tmp_path / "saved")


def test_labels_appear_in_explain_and_can_be_searched():
    model = tiny.pcd()
    units = label_units(model, LabelArguments(), tiny.texts())
    result = model.explain("apple river stone", "Which?", ["a", "b"], evidence=2)
    for concept in (*result.concepts[1].concepts, *result.evidence):
        assert concept.label == model.label("concepts", concept.id)
    assert any(concept.label for concept in result.concepts[1].concepts)
    found = units.search("TIGER")
    assert 0 < len(found) < len(units) and " tiger" in found[0].tokens[:2]
    assert units.search(f"#{found[0].id}") == found[:1]


def test_a_common_token_is_listed_for_its_extra_firings_behind_the_more_telling():
    """Token 0 fires a little above the unit's rate, token 1 far below, and each of 100 rare ones fires once."""
    ids = np.r_[np.zeros(10_000, int), np.ones(10_000, int), 2:102]
    fires = np.r_[np.arange(10_000) < 155, np.arange(10_000) < 50, np.ones(100)]
    counts = TokenCounts(1, 102)
    counts.add(sparse.csr_array(fires[None].astype(np.int32)), torch.from_numpy(ids)[:, None].expand(-1, 2))
    at = counts.describe(0, np.ones(102, bool))[1][0].ids.tolist()
    assert len(at) == CUES[0] and at[0] == 1 and at[-1] == 0
