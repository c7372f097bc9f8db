"""A shuffled table beside Series whose index only counts the rows."""

import numpy as np
import pandas as pd
import pytest

from dritr_models import InputError, RobustALearner


def shuffled_trial(seed):
    """The covariate acts through the effect alone, so only the arms show how rows pair."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=300), "site": rng.choice(["a", "b", None], 300)})
    arm = pd.Series(rng.integers(2, size=300))
    y = (2 * arm - 1) * X.x + rng.normal(size=300)
    return X.sample(frac=1, random_state=seed), y, arm


@pytest.mark.parametrize("seed", range(5))
def test_labels_pair_the_rows_unless_positions_plainly_do(seed):
    X, y, arm = shuffled_trial(seed)
    assert RobustALearner("squared").fit(X, y, treatment=arm).coef_["x"] > 1.5
    y, arm = (x.loc[X.index].reset_index(drop=True) for x in (y, arm))
    for treatment in (arm, arm.to_numpy()):
        with pytest.raises(InputError, match="unclear which rows"):
            RobustALearner("squared").fit(X, y, treatment=treatment)
