"""Array types and weighted summaries."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Index = NDArray[np.intp]


def weighted_quantile(values: Array, level: float, weights: Array | None = None) -> float:
    """The quantile of `values` repeated in proportion to `weights`; a gap gives its midpoint."""
    if weights is None or weights.min() == weights.max():
        rank = level * len(values)
        upper = min(int(rank + 1e-9), len(values) - 1)
        parted = np.partition(values, upper)
        on_gap = upper > 0 and abs(rank - upper) < 1e-9
        return float((parted[:upper].max() + parted[upper]) / 2 if on_gap else parted[upper])
    order = np.argsort(values)
    order = order[weights[order] > 0]
    share = np.cumsum(weights[order]) / weights.sum()
    ends = np.searchsorted(share, [level - 1e-12, level + 1e-12]).clip(max=len(order) - 1)
    return float(values[order[ends]].mean())


def effective_size(weights: Array) -> float:
    """Kish's effective sample size: how many equally weighted rows would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights))


def sample_rows(count: int, size: int) -> Index:
    """At most `size` different rows of `count`, in order: the same ones on every call."""
    if count <= size:
        return np.arange(count)
    # One row from each stretch, so neither sorted nor alternating rows bias the sample.
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + (np.random.default_rng(0).random(size) * np.diff(edges)).astype(np.intp)
