"""Matching two sets of points one to one."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

MATCH_MICRONS = 5.0  # a found nucleus and a mark are the same nucleus if they are this close
COST_STEPS = 10_000  # costs are whole numbers, so that rounding cannot keep the solver going round among ties


def match_points(first: np.ndarray, second: np.ndarray, distance: float) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers, in `first` and in `second`, of pairs that are at most `distance` apart.

    Both are N × 2. No point is in two pairs. There are as many pairs as there can be, and of the ways to make
    that many, this one has the least total distance.
    """
    near = KDTree(first).sparse_distance_matrix(KDTree(second), distance, output_type="ndarray")
    graph = sparse.coo_array(
        (np.ones(len(near)), (near["i"], len(first) + near["j"])), shape=(len(first) + len(second),) * 2
    )
    # Each cluster of close points is a small problem of its own, and most are a single pair.
    cluster = sparse.csgraph.connected_components(graph, directed=False)[1][near["i"]]
    is_alone = np.bincount(cluster)[cluster] == 1
    contested = near[~is_alone][np.argsort(cluster[~is_alone], kind="stable")]
    starts = np.unique(np.sort(cluster[~is_alone]), return_index=True)[1]
    pairs = [(near["i"][is_alone], near["j"][is_alone])]
    pairs += [_match_cluster(each, distance) for each in np.split(contested, starts)[1:]]
    rows, columns = map(np.concatenate, zip(*pairs, strict=True))
    order = np.argsort(rows)
    return rows[order], columns[order]


def _match_cluster(near: np.ndarray, distance: float) -> tuple[np.ndarray, np.ndarray]:
    (firsts, rows), (seconds, columns) = (np.unique(near[side], return_inverse=True) for side in "ij")
    # Each first point also has a partner of its own, which costs more than all the real pairs together.
    each = np.arange(len(firsts))
    lengths = 1 + np.round(near["v"] / distance * COST_STEPS)
    costs = np.concatenate([lengths, np.full(len(each), (1 + COST_STEPS) * (len(each) + 1))])
    places = np.concatenate([rows, each]), np.concatenate([columns, len(seconds) + each])
    rows, columns = min_weight_full_bipartite_matching(sparse.csr_array((costs, places)))
    is_real = columns < len(seconds)
    return firsts[rows[is_real]], seconds[columns[is_real]]
