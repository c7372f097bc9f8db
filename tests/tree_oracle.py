"""Every tree of a small table, by plain enumeration. It shares no code with the package."""

import math
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd


def small_case(seed, rows=None, arms=None):
    """Covariates with ties and a category, rewards that may tie too, and weights or none."""
    rng = np.random.default_rng(seed)
    rows, arms = rows or int(rng.integers(10, 15)), arms or int(rng.integers(2, 4))
    X = pd.DataFrame(
        {
            "dose": rng.normal(size=rows).round(1),
            "grade": rng.permutation(np.arange(rows) % 4),
            "site": rng.permutation(np.array(list("abcd"))[np.arange(rows) % rng.integers(2, 5)]),
        }
    )
    rewards = rng.normal(size=(rows, arms)).round(rng.choice([0, 6]))
    return X, rewards, rng.uniform(0.5, 2, rows) if rng.random() < 0.4 else np.ones(rows)


def questions(X):
    for name, column in X.items():
        values = sorted(set(column))
        if isinstance(values[0], str):
            subsets = (s for size in range(1, len(values)) for s in combinations(values[1:], size))
            yield from ((name, column.isin(subset).to_numpy()) for subset in subsets)
        else:
            yield from ((name, (column <= value).to_numpy()) for value in values[:-1])


def all_decisions(X, arms, depth, min_leaf=1, leaves=math.inf, first=None):
    """A row for each way in which a tree can assign the arms. `first` is the root's covariate."""
    asked, powers = list(questions(X)), arms ** np.arange(len(X))

    @cache
    def codes(rows, depth, leaves, first=None):
        inside = np.array(rows)
        if inside.sum() < min_leaf:
            return np.zeros(0, dtype=int)
        found = [np.arange(0 if first else arms) * powers[inside].sum()]
        for name, yes in asked if depth else ():
            sides = tuple(inside & yes), tuple(inside & ~yes)
            if first in (None, name):
                for some in range(1, leaves) if leaves < 2**depth else [math.inf]:
                    rest = leaves - some if some < math.inf else some
                    one, other = codes(sides[0], depth - 1, some), codes(sides[1], depth - 1, rest)
                    found.append(np.add.outer(one, other).ravel())
        return np.unique(np.concatenate(found))

    return codes((True,) * len(X), depth, leaves, first)[:, None] // powers % arms


def risks(decisions, rewards, weights, c=1.0, k=2.0):
    """Each row's worst-case loss, by a ternary search over the dual threshold."""
    centre = np.sort(rewards, axis=1)[:, -2:].mean(axis=1)
    losses = centre - rewards[np.arange(len(rewards)), decisions]
    share, power = weights / weights.sum(), 1 if k == math.inf else k / (k - 1)
    if c == 1:
        return losses @ share

    def dual(eta):
        return eta + c * (np.maximum(losses - eta[:, None], 0) ** power @ share) ** (1 / power)

    low, high = losses.min(axis=1) - 100, losses.max(axis=1)
    for _ in range(70):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        falls = dual(left) > dual(right)
        low, high = np.where(falls, left, low), np.where(falls, high, right)
    return dual(high)
