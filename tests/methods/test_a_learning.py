"""RobustALearner's fits: the published figures, the automatic loss, and awkward outcomes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from dritr_models import DritrError, RobustALearner, load_rule
from dritr_models.core.errors import DritrWarning
from dritr_models.formulations.edits import Fix
from dritr_models.studies.designs import study_one

LOSSES = ["auto", "squared", "huber", "pinball", "epsilon"]
BASELINES = ["linear", "flexible"]
BETA = np.array([0, 1, -1, 1])
ACTG_COVARIATES = ["age", "wtkg", "karnof", "cd40", "cd80", "hemo"]
ACTG_COVARIATES += ["homo", "drugs", "race", "gender", "str2", "symptom"]


def fit(X, y, a, **parameters):
    return RobustALearner(**parameters).fit(X, y, treatment=a, propensity=0.5)


def beta(learner):
    return np.r_[learner.intercept_, learner.coef_]


def patients(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"]), rng.integers(2, size=n)


@pytest.mark.parametrize(
    ("parameters", "from_r"),
    [
        ({"loss": "squared"}, [-42.6088, 3.1268, -40.6549, -25.7021]),
        ({"loss": "pinball", "tau": 0.25}, [-35.7728, 2.4565, -35.3853, -34.2137]),
        ({"loss": "huber"}, [-42.7559, 2.8000, -27.3305, -25.2884]),
    ],
)
def test_actg175_matches_r(actg175, parameters, from_r):
    X, y, a = actg175[ACTG_COVARIATES], actg175["cd420"], actg175["arms"]
    learner = fit(X, y, a, arms=(2, 1), contrast=["age", "homo", "race"], **parameters)
    assert beta(learner) == pytest.approx(from_r, abs=0.05)


def test_huber_matches_statsmodels():
    trial = study_one(300, "lognormal", seed=1)
    W = sm.add_constant(trial.X.to_numpy())
    model = sm.RLM(trial.y, np.hstack([(trial.treatment - 0.5)[:, None] * W, W]))
    learner = fit(trial.X, trial.y, trial.treatment, loss="huber")
    assert beta(learner) == pytest.approx(model.fit(tol=1e-12).params[:4], abs=1e-3)


@pytest.mark.parametrize(
    ("error", "loss", "why"),
    [("normal", "squared", "light tails"), ("cauchy", "huber", "within sampling error")],
)
def test_the_default_says_which_loss_it_chose_and_why(error, loss, why, tmp_path):
    trial = study_one(500, error, linear_baseline=True, seed=2)
    learner = fit(trial.X, trial.y, trial.treatment)
    assert learner.loss_ == loss
    assert why in learner.loss_reason_
    explicit = fit(trial.X, trial.y, trial.treatment, loss=loss)
    assert beta(learner) == pytest.approx(beta(explicit), abs=1e-6)
    learner.rule_.save(tmp_path / "rule.json")
    assert load_rule(tmp_path / "rule.json").settings["loss_reason"] == learner.loss_reason_


def test_the_automatic_loss_keeps_a_given_delta():
    trial = study_one(300, "cauchy", seed=2)
    auto, huber = (
        fit(trial.X, trial.y, trial.treatment, loss=loss, delta=2.0) for loss in ("auto", "huber")
    )
    assert auto.delta_ == 2.0
    assert beta(auto) == pytest.approx(beta(huber), abs=1e-6)


def test_edits_hold_under_the_automatic_loss():
    trial = study_one(300, "cauchy", seed=2)
    learner = fit(trial.X, trial.y, trial.treatment, edits=[Fix("x1", 0.25)])
    assert (learner.loss_, learner.coef_["x1"]) == ("huber", 0.25)


@pytest.mark.parametrize(("n", "baseline"), [(60, "linear"), (150, "flexible"), (2000, "linear")])
def test_the_default_follows_the_mean_under_a_rare_harm(n, baseline):
    for seed in range(6):
        rng, X, a = patients(n, seed)
        harmed = np.cumsum(a) % 20 == 10
        y = X["u"] + a * (0.5 - 20 * harmed) + rng.normal(size=n)
        assert fit(X, y, a, baseline=baseline).loss_ == "squared"


def test_a_robust_loss_says_that_it_can_miss_a_rare_harm():
    rng, X, a = patients(2000)
    y = X["u"] + a * (0.5 - 20 * (rng.random(2000) < 0.05)) + rng.normal(size=2000)
    default, huber = fit(X, y, a), fit(X, y, a, loss="huber")
    assert default.intercept_ < 0 < huber.intercept_
    assert "mean" in default.rule_.aim
    assert "rare large harm" in huber.rule_.aim


def test_the_default_follows_the_mean_when_treatment_stretches_a_skewed_error():
    rng, X, a = patients(4000)
    y = (rng.lognormal(size=4000) - np.exp(0.5)) * (1 + a) + 0.2 * a
    learner = fit(X, y, a)
    assert "more than chance" in learner.loss_reason_
    assert fit(X, y, a, loss="huber").intercept_ < 0 < learner.intercept_


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("loss", ["auto", "huber", "pinball", "epsilon"])
def test_one_wild_outcome_barely_moves_a_robust_rule(loss, baseline):
    trial = study_one(600, seed=3)
    wild = trial.y + 1e4 * trial.y.std() * (np.arange(600) == 7)
    clean, moved = (
        fit(trial.X, y, trial.treatment, loss=loss, baseline=baseline) for y in (trial.y, wild)
    )
    assert np.mean(clean.predict(trial.X) == moved.predict(trial.X)) > 0.96
    assert loss != "auto" or "position 7" in moved.notes_[0]


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("loss", LOSSES)
def test_an_exact_fit_gives_exact_coefficients(loss, baseline):
    _, X, a = patients(120)
    learner = fit(X, 3 + X["v"] + a * (1 + 2 * X["u"]), a, loss=loss, baseline=baseline)
    assert beta(learner) == pytest.approx([1, 2, 0], abs=1e-6)
    assert learner.summary().table["se"].to_numpy() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "parameters", [*({"loss": loss} for loss in LOSSES), {"baseline": "flexible"}], ids=str
)
def test_the_outcomes_units_change_nothing(parameters):
    trial = study_one(300, "lognormal", heterogeneous=True, seed=4)
    plain = fit(trial.X, trial.y, trial.treatment, **parameters).summary().table
    for factor, shift in ((1e-9, 0), (1e9, 0), (1, 1e6)):
        table = (
            fit(trial.X, factor * trial.y + shift, trial.treatment, **parameters).summary().table
        )
        for column in ("estimate", "se"):
            assert table[column].to_numpy() / factor == pytest.approx(plain[column], abs=1e-4)


def tied_trial(kind):
    rng, X, a = patients(1500)
    if kind == "binary":
        return X, (rng.random(1500) < 0.8 + 0.2 * (a - 0.5) * np.tanh(X["u"])) * 1.0, a
    zeros = {"a third zero": 0.35, "mostly zero": 0.7}[kind]
    return X, (rng.random(1500) > zeros) * rng.gamma(2, np.exp((a - 0.5) * X["u"] / 2)), a


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("kind", ["binary", "a third zero", "mostly zero"])
def test_the_default_finds_the_effect_among_ties(kind, baseline):
    X, y, a = tied_trial(kind)
    learner = fit(X, y, a, baseline=baseline)
    assert learner.loss_ == "squared"
    assert np.mean(learner.predict(X) == (X["u"] > 0)) > 0.85


@pytest.mark.parametrize("kind", ["binary", "mostly zero"])
def test_huber_gives_way_when_its_threshold_collapses(kind):
    X, y, a = tied_trial(kind)
    learner = RobustALearner("huber")
    with pytest.warns(DritrWarning, match="used squared loss"):
        learner.fit(X, y, treatment=a, propensity=0.5)
    assert beta(learner) == pytest.approx(beta(fit(X, y, a, loss="squared")))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"cost": 0.05}, {"baseline": "flexible"}, {"edits": [Fix("v", 0.1)]}, {"loss": "epsilon"}],
    ids=str,
)
@pytest.mark.parametrize("kind", ["binary", "mostly zero"])
def test_a_flat_quantile_contrast_is_named(kind, parameters):
    with pytest.raises(DritrError, match="contrast is flat"):
        fit(*tied_trial(kind), **{"loss": "pinball"} | parameters)


def test_a_quantile_above_the_ties_gives_a_rule():
    X, y, a = tied_trial("mostly zero")
    assert np.mean(fit(X, y, a, loss="pinball", tau=0.9).predict(X) == (X["u"] > 0)) > 0.85


def test_a_contrast_that_is_flat_for_one_group_is_noted():
    rng, X, a = patients(600)
    ill = X["u"] > 0
    learner = fit(ill.to_frame(), ill * (5 + 2 * a + rng.normal(size=600)), a, loss="pinball")
    assert "flat for" in learner.notes_[0]


def test_tau_is_a_quantile_of_the_recorded_outcome():
    rng, X, a = patients(4000)
    y = (1 + a) * rng.normal(size=4000)  # treatment raises the 0.9-quantile by 1.28
    learner = fit(X, y, a, loss="pinball", tau=0.9, higher_is_better=False)
    assert learner.intercept_ == pytest.approx(-1.28, abs=0.2)


@pytest.mark.parametrize("arms_of_rare", [(0, 1), (1, 1)])
@pytest.mark.parametrize("parameters", [{}, {"loss": "pinball"}, {"baseline": "flexible"}], ids=str)
def test_a_category_with_two_rows_breaks_nothing(parameters, arms_of_rare):
    rng, X, a = patients(200)
    X["site"], a[:2] = ["rare"] * 2 + ["east", "west"] * 99, arms_of_rare
    learner = fit(X, a * X["u"] + X["v"] ** 2 + rng.normal(size=200), a, **parameters)
    assert learner.coef_["u"] == pytest.approx(1, abs=0.5)
    summary = learner.summary()
    assert summary.table["se"].isna().tolist() == ["rare" in name for name in summary.table.index]
    assert "too few" in summary.notes[0]


@pytest.mark.parametrize("loss", ["auto", "squared", "pinball"])
def test_a_flexible_baseline_halves_the_error_of_a_wrong_one(loss):
    errors = np.zeros(2)
    for seed in range(4):
        trial = study_one(800, heterogeneous=True, seed=seed)
        for j, baseline in enumerate(BASELINES):
            learner = fit(trial.X, trial.y, trial.treatment, loss=loss, baseline=baseline)
            errors[j] += ((beta(learner) - BETA) ** 2).sum()
        assert (learner.curved_baseline_, learner.scaled_rows_) == (True, True)
    assert errors[1] < errors[0] / 2


def test_a_flexible_baseline_follows_a_wave_across_two_covariates():
    rng, X, a = patients(800)
    y = 3 * np.sin(1.5 * (X["u"] - X["v"])) + a * X["u"] + rng.normal(size=800) / 2
    linear, flexible = (fit(X, y, a, baseline=b).summary().table["se"] for b in BASELINES)
    assert (flexible < linear / 3).all()


def test_a_flexible_baseline_stays_linear_where_that_is_right():
    unchanged = 0
    for seed in range(6):
        trial = study_one(800, linear_baseline=True, seed=seed)
        linear, flexible = (fit(trial.X, trial.y, trial.treatment, baseline=b) for b in BASELINES)
        is_plain = not (flexible.curved_baseline_ or flexible.scaled_rows_)
        assert beta(flexible) == pytest.approx(beta(linear), abs=1e-9 if is_plain else 0.05)
        unchanged += is_plain
    assert unchanged >= 4


def test_a_flexible_fit_is_the_optimum_of_its_full_model():
    trial = study_one(200, heterogeneous=True, seed=1)
    parameters = {"loss": "pinball", "baseline": "flexible"}
    folded, full = (
        fit(trial.X, trial.y, trial.treatment, condense=condense, **parameters)
        for condense in (True, False)
    )
    assert folded.curved_baseline_
    assert full.solution_.model_class == "LP"
    assert folded.solution_.objective == pytest.approx(full.solution_.objective, rel=1e-7)


@pytest.mark.parametrize(
    "parameters",
    [{"loss": "cubic"}, {"baseline": "curved"}, {"tau": 1}, {"delta": 0}, {"epsilon": "wide"}],
    ids=str,
)
def test_a_bad_parameter_is_named(parameters):
    _, X, a = patients(30)
    with pytest.raises(DritrError, match=next(iter(parameters))):
        fit(X, X["u"] + a, a, **parameters)


def test_the_choice_of_loss_is_a_sentence():
    rng, X, a = patients(400)
    y = X["v"] + a * (0.2 + X["u"]) + rng.normal(size=400)
    tied = fit(X, y.clip(1.5) - 1.5, a, loss="auto")
    assert tied.loss_reason_.startswith("Squared loss was chosen because 8")
