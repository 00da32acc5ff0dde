"""Clustering."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from unweave.vpd.analysis.clustering import description_length, merge_groups


def planted(groups, size, tokens, rate, seed=0):
    """Each member fires at 95% of its group's tokens."""
    rng = np.random.default_rng(seed)
    fires = sparse.random_array((groups, tokens), density=rate, rng=rng, format="csr")[np.arange(groups * size) // size]
    fires.data = (rng.random(fires.nnz) < 0.95).astype(np.int32)
    fires.eliminate_zeros()
    return fires


@given(st.integers(4, 12), st.integers(1, 4), st.integers(0, 99))
def test_clustering_finds_planted_groups_and_shortens_the_description(count, size, seed):
    fires = planted(count, size, 2000, 0.05, seed)
    groups, merged = merge_groups(fires)
    assert sorted(map(sorted, groups)) == np.arange(count * size).reshape(count, size).tolist()
    assert np.array_equal(merged.toarray(), [fires[group].toarray().max(0) for group in groups])
    lengths = description_length(merged, np.full(count, size), 4), description_length(fires, np.ones(count * size), 4)
    assert lengths[0] < lengths[1] or size == 1


def test_clustering_40_000_subcomponents_makes_no_square_table():
    fires = planted(10_000, 4, 10_000, 0.0015)
    tracemalloc.start()
    groups, _ = merge_groups(fires)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000**2 / 8 and sum(len(group) == 4 for group in groups) > 9_500
