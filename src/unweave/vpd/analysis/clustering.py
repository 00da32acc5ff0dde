"""Grouping subcomponents into components by description length.

A group fires at a token if any member does. With s_i firings and n_i members in each of k groups, the cost is
Σ_i s_i·(log₂ k + α·n_i): each firing names its group, and pays for every member. In each round, every group finds
the partner that would lower the cost most, and the best of those pairs merge. Co-firings are counted
for one block of groups at a time, so no k x k table is ever made.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from unweave.vpd.modeling import VPDDecomposition

THRESHOLD = 0.1  # the importance above which a subcomponent fires
ALPHA = 4.0
BLOCK = 256
DENSE_SHARE = 0.03  # with more firings than this, a dense product is faster


@torch.no_grad()
def firings(model: VPDDecomposition, batches: Iterable[Tensor], threshold: float) -> sparse.csr_array:
    """[subcomponents, tokens], with 1 where one fires."""
    values = (model.gate_values(model.clean_pass(batch)[1]).flatten(0, -2) for batch in batches)
    return sparse.vstack([sparse.csr_array((z > threshold).cpu().numpy()) for z in values]).T.tocsr().astype(np.int32)


def description_length(fires: sparse.csr_array, members: np.ndarray, alpha: float) -> float:
    """In bits for each token."""
    return float((fires.sum(1) * (np.log2(max(len(members), 1)) + alpha * members)).sum() / fires.shape[1])


def _best_partners(
    fires: sparse.csr_array, n: np.ndarray, alpha: float, seeking: np.ndarray
) -> list[tuple[float, int, int]]:
    """(change in cost, i, j) for each group i among `seeking` with a partner that lowers it.

    A merge also shortens every other group's name. That is left out, or any two rare groups would merge.
    """
    s, bits = fires.sum(1), np.log2(len(n))
    is_dense = fires.nnz > DENSE_SHARE * math.prod(fires.shape)
    rows = fires.astype(np.float32).toarray() if is_dense else fires
    by_token = rows.T if is_dense else rows.T.tocsr()
    pairs: list[tuple[float, int, int]] = []
    for start in range(0, len(seeking), BLOCK):
        block = seeking[start : start + BLOCK]
        together = sparse.coo_array(rows[block] @ by_token)
        i, j = block[together.row], together.col
        either = s[i] + s[j] - together.data
        change = alpha * (either * (n[i] + n[j]) - s[i] * n[i] - s[j] * n[j]) - together.data * bits
        good = np.flatnonzero((change < 0) & (i != j))
        good = good[np.argsort(change[good], kind="stable")]
        best = good[np.unique(i[good], return_index=True)[1]]
        pairs += zip(change[best].tolist(), i[best].tolist(), j[best].tolist(), strict=True)
    return sorted(pairs)


def merge_groups(fires: sparse.csr_array, alpha: float = ALPHA) -> tuple[list[list[int]], sparse.csr_array]:
    """The rows of `fires` in each group, and each group's firings. Rows that never fire are left out."""
    groups = [[row] for row in np.flatnonzero(fires.sum(1)).tolist()]
    fires = fires[[row for (row,) in groups]]
    seeking = np.arange(len(groups))
    while len(groups) > 1 and (pairs := _best_partners(fires, np.array(list(map(len, groups))), alpha, seeking)):
        home, taken = np.arange(len(groups)), set[int]()
        for _, i, j in pairs:
            if not {i, j} & taken:
                taken |= {i, j}
                home[j] = i
                groups[i] += groups[j]
        kept, home = np.unique(home, return_inverse=True)
        joined = sparse.csr_array((np.ones(len(home), np.int32), (home, np.arange(len(home)))))
        groups, fires = [groups[i] for i in kept], (joined @ fires).sign()
        seeking = np.unique(home[[i for _, i, _ in pairs]])  # one with no partner can gain only a new one, which seeks
    return groups, fires


def cluster(
    model: VPDDecomposition, batches: Iterable[Tensor], alpha: float = ALPHA, threshold: float = THRESHOLD
) -> dict[str, Any]:
    """Components, largest first, and the description length before and after. A larger `alpha` merges less."""
    if not (alpha > 0 and 0 <= threshold < 1):
        raise ValueError(f"alpha must be above 0 and threshold from 0 to below 1, not {alpha} and {threshold}.")
    single = firings(model, batches, threshold)
    groups, fires = merge_groups(single, alpha)
    units = model.unit_names()
    alive = single[np.flatnonzero(single.sum(1))]
    components: list[dict[str, Any]] = [
        {"rate": count / fires.shape[1], "members": [units[row] for row in sorted(group)]}
        for group, count in zip(groups, fires.sum(1).tolist(), strict=True)
    ]
    return {
        "tokens": single.shape[1],
        "alive": alive.shape[0],
        "groups": len(groups),
        "bits_before": description_length(alive, np.ones(alive.shape[0]), alpha),
        "bits_after": description_length(fires, np.array([len(group) for group in groups]), alpha),
        "components": sorted(components, key=lambda group: (-len(group["members"]), -group["rate"])),
    }
