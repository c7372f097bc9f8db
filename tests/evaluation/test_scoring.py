"""How fresh rows are read for a fixed rule."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from small_trials import draw, fit, make, reference

from dritr_models import evaluate

X, y, arm = draw(300, 1)


def confounded(seed):
    rng, X = np.random.default_rng(seed + 100), draw(2000, seed)[0]
    arm = 1 * (rng.random(2000) < 1 / (1 + np.exp(-1.2 * X["dose"].to_numpy())))
    return {"X": X, "y": 2 * X["dose"] - 0.5 * arm + rng.normal(size=2000), "treatment": arm}


def test_a_pipeline_is_adjusted_for_the_confounder_that_it_drops():
    keep = make_column_transformer(("passthrough", ["age"]))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(keep, make("huber")).fit(**confounded(0))
    fresh = confounded(1)
    fresh["X"] = fresh["X"].assign(later=fresh["y"], arm=fresh["treatment"])
    value = evaluate(pipeline, **fresh | {"treatment": "arm"}).table["estimate"]
    assert value["treat_all"] - value["treat_none"] == pytest.approx(-0.5, abs=0.2)
    assert evaluate(pipeline, **confounded(0)).in_sample


def test_a_known_propensity_is_taken_over_only_if_the_arms_bear_it_out():
    fitted, fresh = reference("huber"), {"X": X, "y": y, "treatment": arm}
    result = evaluate(fitted, **fresh)
    pd.testing.assert_frame_equal(result.table, evaluate(fitted, **fresh, propensity=0.5).table)
    assert "as at the fit" in result.notes[0]
    assert evaluate(fitted, **fresh, propensity="").held.trial.propensity is None
    for other in (fresh | {"treatment": 1 * (np.arange(300) % 4 > 0)}, confounded(2)):
        result = evaluate(fitted, **other)
        assert result.held.trial.propensity is None
        assert "do not match" in result.notes[0]


def test_the_command_line_shares_that_default(dritr):
    for name, rows in (("fit", draw()), ("new", (X, y, arm)), ("other", confounded(2).values())):
        table, outcome, arms = rows
        table.assign(y=outcome, arm=arms).to_csv(f"{name}.csv", index=False)
    options = ["--outcome", "y", "--treatment", "arm", "--covariates", "age,dose", "--no-verdict"]
    dritr("fit", "fit.csv", *options, "--propensity", 0.5, "--method", "squared", "--out", "r.json")

    def notes(*arguments):
        result = json.loads(dritr("evaluate", "r.json", *arguments, "--json").stdout)
        return " ".join(result["notes"])

    assert "as at the fit" in notes("new.csv")
    assert "propensity" not in notes("new.csv", "--propensity", "")
    assert "do not match" in notes("other.csv")


def test_forgotten_clusters_and_weights_are_noted():
    rows = {"clusters": np.arange(400) // 4, "sample_weight": 1.0 + np.arange(400) % 2}
    rule, design = fit("huber", *draw(400), rows=rows), {"treatment": arm, "propensity": 0.5}
    assert "'sample_weight', 'clusters'" in evaluate(rule, X, y, **design).notes[0]
    assert not evaluate(rule, X, y, **design, clusters="", sample_weight="").notes
