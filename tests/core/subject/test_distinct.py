"""MLPs run once for each distinct token, and nothing else changes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave.core.subject.distinct import find_distinct
from unweave.core.subject.generation import Prefill, pad
from unweave.core.subject.probing import _is_tokenwise

import tiny

ROWS = [[5, 6, 7, 8, 9], [5, 6, 10], [11, 6, 7, 8]]  # 12 tokens, of which 10 are distinct


def mlp_tokens(subject):
    """How many tokens the first MLP gets in each pass."""
    counts = []
    subject.blocks[0].mlp.register_forward_pre_hook(lambda _, args: counts.append(args[0].shape[:-1].numel()))
    return counts


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=5), st.booleans())
def test_each_opening_is_kept_once_and_stands_for_its_copies(rows, left):
    ids, mask = pad(rows, "left" if left else "right")
    kept, sources = find_distinct(ids, mask)
    openings = [tuple(row[: i + 1]) for row in rows for i in range(len(row))]
    opening_at = dict(zip(mask.flatten().nonzero()[:, 0].tolist(), openings, strict=True))
    assert len(kept) == len(set(openings))
    assert [opening_at[place] for place in kept[sources[mask]].tolist()] == openings


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
@torch.no_grad()
def test_rows_that_open_alike_give_what_each_gives_alone(kind):
    source = tiny.subject(kind)
    model = tiny.pcd(source, read_layer=1)
    alone = [source(torch.tensor([row]), output_hidden_states=True) for row in ROWS]
    read = model.read(pad(ROWS)[0], pad([range(1, len(row)) for row in ROWS])[0])
    logits = model.subject.head.logits(Prefill(model.subject, ROWS).state)
    for i, (row, expected) in enumerate(zip(ROWS, alone, strict=True)):
        assert_close(read[i, : len(row) - 1], expected.hidden_states[1][0, 1:])
        assert_close(logits[i], expected.logits[0, -1])


@torch.no_grad()
def test_padding_and_shared_openings_are_skipped_unless_an_edit_sets_rows_apart():
    subject = tiny.pcd().subject
    counts = mlp_tokens(subject)
    Prefill(subject, ROWS).score([[[20, 21, 22], [20, 23], [24]]] * 3)
    Prefill(subject, ROWS, subject.editing(0, lambda stream: stream))
    assert counts == [10, 3 * 2, 12]


def test_a_pass_shares_tokens_only_where_the_concepts_are_the_same():
    model = tiny.pcd()
    counts = mlp_tokens(model.decoder)
    for control in (True, False):
        model.explain("apple river", "Which?", ["apple", "river"], control=control)
    alike, _, apart, _ = counts
    assert apart == 2 * alike - 1  # a row and its control share only the start token


@pytest.mark.parametrize("change", [lambda y: y + y.roll(1, 1), lambda y: y - y.mean(1, True), lambda y: (y, None)])
@torch.no_grad()
def test_an_mlp_that_mixes_tokens_or_returns_more_is_left_alone(change):
    subject = tiny.pcd().subject
    mlp = subject.blocks[0].mlp
    assert _is_tokenwise(subject, mlp)
    mlp.register_forward_hook(lambda _, args, y: change(y))
    assert not _is_tokenwise(subject, mlp)
