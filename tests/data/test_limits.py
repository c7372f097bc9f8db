"""The limits that docs/data.md states."""

import numpy as np
import pandas as pd
import pytest

from dritr_models import DRITR, InputError
from dritr_models.algorithms import robust

ROWS = 30_000


def categories(columns, levels):
    rng = np.random.default_rng(0)
    return pd.DataFrame({f"c{j}": rng.integers(levels, size=ROWS) for j in range(columns)}).astype(
        "category"
    )


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (lambda: np.zeros((1200, 1001)), {}, "1,001 columns, over the limit of 1,000"),
        (lambda: categories(6, 200), {}, "1,194 columns, over the limit of 1,000"),
        (lambda: categories(3, 200), {"terms": ["c0*c1*c2"]}, "over the limit of 1,000"),
        (lambda: categories(1, 201), {}, "201 different values"),
        (lambda: np.arange(99.0)[:, None], {"terms": ["spline(x0, 21)"]}, "3 to 20 knots"),
        (lambda: categories(1, 3), {"c": 1, "algorithm": "exact"}, "at most 20,000 rows"),
        (lambda: categories(1, 3), {"c": 1, "algorithm": "exact", "budget": 0.1}, "at most 20,000"),
    ],
)
def test_a_refusal_comes_first_and_names_the_limit(table, parameters, message, monkeypatch):
    X = table()
    monkeypatch.setattr(robust, "run_bsum", lambda *_: pytest.fail("the search began"))
    with pytest.raises(InputError, match=message):
        DRITR(**parameters).fit(X, effect=np.cos(np.arange(len(X))))


def test_a_table_at_the_limits_is_read():
    table = categories(1, 200)[:3000]
    assert DRITR().read(table, effect=np.ones(3000)).features.shape == (3000, 200)
    wide = np.random.default_rng(0).normal(size=(1100, 1000))
    assert DRITR().read(wide, effect=np.ones(1100)).features.shape == (1100, 1001)
