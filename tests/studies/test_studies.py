"""The studies themselves: their measures against simulation, and their results against print."""

import numpy as np
import pandas as pd
import pytest

from dritr_models.core.errors import InputError
from dritr_models.studies import designs
from dritr_models.studies.actg175 import COVARIATES
from dritr_models.studies.methods import coefficients, cte_rules, paper_calibration, rct_rule
from dritr_models.studies.results import read_printed
from dritr_models.studies.runner import run_study
from dritr_models.studies.truth import StudyTwoLaw, TargetLaw, assess_study_one

LARGE = 200_000


@pytest.mark.parametrize(
    ("design", "setting"), [("mean_shift", (0, 0)), ("mean_shift", (2, -1)), ("mixture", 0.1)]
)
def test_quadrature_agrees_with_a_large_test_sample(design, setting):
    sample = getattr(designs, design)(LARGE, setting, seed=1)
    law = getattr(TargetLaw, design)(setting)
    for noise in (0.0, 0.3):
        rule = np.random.default_rng(2).normal(size=11) * ([1] * 3 + [noise] * 8)
        score = rule[0] + sample.X.to_numpy() @ rule[1:]
        found = law.assess(rule)
        margin = 4 * np.sqrt(np.mean(sample.effect**2) / LARGE)
        assert found["value"] == pytest.approx(sample.value(score), abs=margin)
        wrong = np.mean(score * sample.effect < 0)
        assert found["misclassification"] == pytest.approx(wrong, abs=0.005)


@pytest.mark.parametrize(
    ("law", "optimum"),
    [
        (TargetLaw.mean_shift((0, 0)), 1.0),
        (TargetLaw.mean_shift((0.734, 0.734)), 2.157),
        (TargetLaw.mean_shift((1.958, 1.958)), 9.351),
        (TargetLaw.mixture(0.1), 1.682),
        (TargetLaw.mixture(0.5), 1.449),
    ],
)
def test_the_best_linear_rule_reaches_the_known_optimum(law, optimum):
    assert law.assess(law.best_rule)["value"] == pytest.approx(optimum, abs=0.003)


@pytest.mark.parametrize("rule", [(0.4, 1, -0.2, 0.5), (0, 2, -2, 2), (-1, -1, 0, 0), (1, 0, 0, 0)])
def test_study_one_formulas_agree_with_a_large_test_sample(rule):
    sample = designs.study_one(LARGE, seed=3)
    wrong = (rule[0] + sample.X.to_numpy() @ rule[1:]) * sample.effect < 0
    found = assess_study_one(np.array(rule, float))
    assert found["pcd"] == pytest.approx(100 * (1 - wrong.mean()), abs=0.4)
    assert found["delta_0.5"] == pytest.approx(np.mean(wrong * abs(sample.effect)), abs=0.006)


@pytest.mark.parametrize("error", ["normal", "gamma"])
def test_study_two_measures_agree_with_a_large_test_sample(error):
    sample, law = designs.study_two(LARGE, error, d0=10, seed=4), StudyTwoLaw(error, 10)
    x1, x2 = sample.X.to_numpy().T
    rule = np.array([0.3, 1.0, -0.7, -2.0, 0.4, 0.5])
    treated = rule @ [np.ones(LARGE), x1, x2, x1**2, x2**2, x1 * x2] > 0
    outcome = np.where(treated, *sample.outcomes.T[::-1])
    noise = (np.diff(sample.outcomes).ravel() - sample.effect) / (10 * x1**2)
    for tau in (0.25, 0.5):
        assert law.marginal_quantile(rule, tau) == pytest.approx(
            np.quantile(outcome, tau), abs=0.02
        )
        contrast = sample.effect + 10 * x1**2 * np.quantile(noise, tau)
        regret = np.mean(abs(contrast) * (treated != (contrast > 0)))
        assert law.regrets(rule)[f"delta_{tau}"] == pytest.approx(regret, abs=0.005)


def test_the_studies_calibrate_as_the_estimator_does():
    source, learner = designs.mean_shift(300, seed=5), paper_calibration(effect_model=None)
    path = learner.fit_path(source.X, source.y, treatment=source.treatment, propensity=0.5)
    targets = [designs.mean_shift(50, (mu, 1.0), seed=6) for mu in (0.0, 1.0, 2.0)]

    def winner(fitted):
        account = fitted.calibration_
        return path.coefficients.to_numpy()[account.table.index.get_loc(account.winner)]

    for target, rule in zip(targets, cte_rules(path, [t.X for t in targets]), strict=True):
        assert rule == pytest.approx(winner(learner.calibrate(path, target.X)))
        assert rule == pytest.approx(coefficients(learner), abs=0.05 * abs(rule).max())
        outcomes = {"target_y": target.y, "target_treatment": target.treatment}
        learner.calibrate(path, target.X, **outcomes, target_propensity=0.5)
        rule = rct_rule(path, target.X, target.y, target.treatment)
        assert rule == pytest.approx(winner(learner))


def test_both_toy_examples_come_out_as_the_supplement_says(tmp_path):
    result = run_study("toys", tmp_path, replications=3)
    assert result.comparison["agrees"].tolist() == [True] * 12
    medians = result.summary.query("metric == 'median' and example == '2'")
    assert medians["mean"].tolist() == pytest.approx([9 + 0.5 / 0.55, 10, 10])
    assert set(result.summary["replications"]) == {1}


def test_study_one_is_near_table_c3(tmp_path):
    where = {"model": "I", "scale": "homogeneous", "error": "normal", "n": 200}
    result = run_study("study-1", tmp_path, quick=True, replications=10, where=where)
    assert len(result.comparison) == 18
    assert result.comparison["agrees"].sum() >= 16
    assert set(result.study.draw(result.summary)) == {
        "model-I-constant-mse",
        "model-I-constant-pcd",
    }


def test_a_flexible_baseline_beats_the_linear_one_on_the_same_trials(tmp_path):
    where = {"model": "I", "propensity": "constant", "scale": "homogeneous", "error": "normal"}
    summary = run_study("study-1", tmp_path, replications=4, where=where | {"n": 800}).summary
    mse = summary.query("method == 'huber' and metric == 'mse'").set_index("baseline")["mean"]
    assert mse["flexible"] < mse["linear"]


def test_the_marginal_study_fills_tables_d4_and_d5(tmp_path):
    where = {"scale": "homogeneous", "error": "normal", "d0": 5, "n": 400}
    both = run_study("marginal-quantile", tmp_path, replications=2, where=where).comparison
    assert both["table"].value_counts().to_dict() == {"Table D5": 20, "Table D4": 16}
    close = both.query("metric == 'pcd' or metric == 'marginal_quantile_0.5'")
    assert close["mean"].to_numpy() == pytest.approx(close["printed"].to_numpy(), rel=0.15)


def test_the_mixture_study_fills_every_printed_cell(tmp_path):
    result = run_study("mixture", tmp_path, replications=1)
    assert len(result.comparison) == len(read_printed(result.study))
    values = result.summary.query("metric == 'value'").pivot_table("mean", "p_mix", "method")
    assert values.idxmax(axis=1).eq("LB-ITR").all()
    assert values["CTE-DR-ITR"]["0.75"] == pytest.approx(1.534, rel=0.05)


def test_the_mean_shift_study_maps_the_gain_of_calibration(tmp_path):
    result = run_study("mean-shift", tmp_path, replications=1, where={"part": "calibrated"})
    cells = result.agreement["cells"]
    assert [cells[f"Table S.{number}"] for number in range(1, 13)] == [121] * 8 + [64] * 3 + [16]
    corner = result.summary.query("mu1 == '1.958' and mu2 == '1.958' and metric == 'value'")
    values = corner.groupby("method")["mean"].mean()
    assert values["Standard"] + 1 < values["CTE-DR-ITR"] < values["LB-ITR"]
    assert "Table S.8" in str(result)


def test_the_actg175_fits_agree_with_r(tmp_path, actg175_file):
    result = run_study("actg175-a-learning", tmp_path, replications=2, data=actg175_file)
    assert result.comparison["agrees"].tolist() == [True] * 12
    assert set(result.study.draw(result.summary)) == {"fit", "split"}


def test_the_actg175_rules_are_tested_on_22_women(tmp_path, actg175_file):
    summary = run_study("actg175-dr", tmp_path, replications=1, data=actg175_file).summary
    treated = 22 * summary.query("metric == 'treated'")["mean"].to_numpy()
    assert len(treated) == 8
    assert treated == pytest.approx(treated.round())
    assert (treated % 22 > 0.5).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="cd420"), "no column 'cd420'"),
        (lambda table: table.assign(age="old"), "not numbers in 'age'"),
        (lambda table: table, "has 3 patients"),
    ],
)
def test_another_file_is_not_taken_for_actg175(tmp_path, change, message):
    table = pd.DataFrame(1, range(3), [*COVARIATES, "cd420", "arms"])
    change(table).to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(InputError, match=message):
        run_study("actg175-dr", tmp_path / "out", data=tmp_path / "other.csv")


def test_the_actg175_studies_say_where_to_get_the_file(dritr):
    assert "speff2trial" in dritr("study", "actg175-dr", code=1).stderr
