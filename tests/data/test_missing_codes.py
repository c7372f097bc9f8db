"""Codes for "not known", value labels, and a category's missing cells and strays."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from small_trials import draw

from dritr_models import (
    DRITR,
    CalibratedDRITR,
    DritrWarning,
    InputError,
    RobustALearner,
    cross_evaluate,
    evaluate,
    load_rule,
    read_table,
)

X, Y, ARM = draw(400)
RNG = np.random.default_rng(0)
HIDDEN = X.index % 20 == 0
COLUMNS = {
    "age": RNG.integers(20, 80, 400),
    "scale": RNG.integers(1, 6, 400),
    "yes": RNG.integers(0, 2, 400),
    "count": RNG.integers(0, 1200, 400),
    "change": RNG.normal(0, 5, 400),
}
FIT = "fit t.csv --outcome y --treatment arm --covariates age,dose --method squared --no-verdict"


def fit(table, y=Y, arm=ARM, **parameters):
    return RobustALearner("squared", **parameters).fit(table, y, treatment=arm, propensity=0.5)


def read(table, y=Y, arm=ARM, **parameters):
    return DRITR(**parameters).read(table, y, treatment=arm)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("age", code)
        for code in (-99, 999, 99, -1, -9, 888, 999.9, 995, 555, -100, -32768, 999999.99)
    ]
    + [("scale", 9), ("scale", 98), ("yes", 9), ("count", -99), ("count", 9999), ("change", -999)],
)
def test_a_code_is_refused_and_then_read_as_missing(kind, code):
    coded = pd.Series(np.where(HIDDEN, code, COLUMNS[kind]), name="v")
    for column in (coded, coded.astype(str)):
        with pytest.raises(InputError, match=rf"missing_codes=\{{'v': \[{code}\]"):
            read(X.assign(v=column))
        found = read(X.assign(v=column), missing_codes={"V": [code]})
        np.testing.assert_allclose(found.features, read(X.assign(v=coded.mask(HIDDEN))).features)
    with pytest.raises(InputError, match=f"'v' has {code} in 20 of 400"):
        read(X, coded)
    assert len(read(X, coded, missing_codes=[code])) == 380
    for real in ([], {"v": []}):
        assert read(X, coded, missing_codes=real).outcome[0] == code


def test_every_code_is_named_and_one_declared_does_not_excuse_another():
    table = X.assign(age=[-99, 998, 999, *COLUMNS["age"][3:]])
    with pytest.raises(InputError, match=r"\[-99, 998, 999\]"):
        read(table)
    with pytest.raises(InputError, match=r"\[998, 999\]"):
        read(table, missing_codes=[-99])
    with pytest.raises(InputError, match="Did you mean 'age'"):
        read(table, missing_codes={"agee": [-99]})


@pytest.mark.parametrize(
    "values",
    [
        range(88, 100),
        [94, 95, 96, 99],
        [-1, 0, 1],
        range(10),
        [0, 3, 9],
        [*range(20), *[1] * 378, 40, 99],
        range(-99, 99),
        [70, 80, 90, 99],
        [-7, -7, *np.resize(range(30), 398)],
        [0, 10, 100, 1000],
        [*[0] * 20, *range(1990, 2010)],
        [*np.geomspace(3, 80, 19).round(1), 1400],
    ],
)
def test_real_values_that_look_like_codes(values):
    assert "v" in read(X.assign(v=np.resize(list(values), 400))).encoding.names


@pytest.mark.parametrize("rows", [400, 20_000])
@pytest.mark.parametrize("strays", [[1950], [995, 995], [600], [-400, 5000]])
def test_a_stray_does_not_hide_a_pile(strays, rows):
    age = np.resize(np.where(HIDDEN, 999, COLUMNS["age"]), rows)
    age[1 : 1 + len(strays)] = strays
    with pytest.raises(InputError, match=r"'age': \[(995, )?999\]"):
        read(pd.DataFrame({"age": age}), np.resize(Y, rows), np.resize(ARM, rows))


def labelled(values, labels, folder):
    table = pd.DataFrame({"v": values})
    pyreadstat.write_sav(table, folder / "t.sav", variable_value_labels={"v": labels})
    return read_table(folder / "t.sav")["v"].set_axis(X.index)


@pytest.mark.parametrize("steps", [dict(enumerate("abcde", 1)), {1: "low", 5: "high"}, {}])
@pytest.mark.parametrize(
    ("code", "label"), [(7, "Perdu"), (8, "Keine Angabe"), (-1, "x"), (0, "Patient refused")]
)
def test_a_labelled_code_off_the_scale(steps, code, label, tmp_path):
    y = labelled(np.where(HIDDEN, code, COLUMNS["scale"]), steps | {code: label}, tmp_path)
    with pytest.raises(InputError, match=f"{label}.*means 'not known'"):
        read(X, y)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (range(-3, 4), range(-3, 4)),
        (range(-2, 5), range(-2, 5)),
        ([*range(9), 10], [0, 10]),
        ([0, *range(2, 11)], [0, 10]),
        ([1, 2, 4, 5], range(1, 6)),
        (range(0, 101, 25), range(0, 101, 25)),
        (range(18, 91), [90]),
    ],
)
def test_labelled_steps_of_a_scale(values, named, tmp_path):
    y = labelled(np.resize(list(values), 400), {x: f"step {x}" for x in named}, tmp_path)
    assert set(read(X, y).outcome) == set(values)


def test_the_rule_and_the_target_keep_the_codes(tmp_path):
    coded, empty = (X.assign(age=X.age.mask(HIDDEN, code)) for code in (-99, np.nan))
    fit(coded, missing_codes={"age": [-99]}).rule_.save(tmp_path / "r.json")
    scores = load_rule(tmp_path / "r.json").decision_function(coded)
    np.testing.assert_allclose(scores, fit(empty).decision_function(empty))
    rows = {"treatment": ARM, "target": coded, "target_treatment": ARM}
    rows["target_y"] = Y.mask(X.index == 1, 999).rename("later")
    estimator = CalibratedDRITR(missing_codes={"age": [-99], "now": [999]})
    target = estimator.read(X, Y.rename("now"), **rows).target
    assert len(target) == 399 and target.features[0, 1] == pytest.approx(0, abs=1e-9)
    with pytest.raises(InputError, match="In the target: Column 'age' has -99"):
        CalibratedDRITR().read(X, Y, treatment=ARM, target=coded)


def test_evidence_uses_the_codes():
    y = Y.rename("mood")
    estimator = fit(X, y, missing_codes={"age": [-99], "mood": [999]})
    rows = {"treatment": ARM, "propensity": 0.5, "clusters": ""}
    coded = X.assign(age=X.age.mask(HIDDEN, -99)), y.mask(X.index < 9, 999)
    empty = X.assign(age=X.age.mask(HIDDEN)), y.mask(X.index < 9)
    assert estimator.score(*coded, **rows) == estimator.score(*empty, **rows)
    for judge in (evaluate, cross_evaluate):
        found, expected = (judge(estimator, *data, **rows).table for data in (coded, empty))
        pd.testing.assert_frame_equal(found, expected)
    piped = make_pipeline(StandardScaler(), RobustALearner(missing_codes={"mood": [999]}))
    assert len(cross_evaluate(piped, X[["age", "dose"]], coded[1], **rows).held.trial) == 391


def test_codes_on_the_command_line(dritr):
    X.assign(age=X.age.mask(HIDDEN, -99), y=Y.mask(HIDDEN, -99), arm=ARM).to_csv("t.csv")
    assert "--missing-code 'y' -99" in dritr(*FIT.split(), code=1).stderr

    def rows(*pairs):
        options = [word for pair in pairs for word in ("--missing-code", *pair)]
        return json.loads(dritr(*FIT.split(), *options, "--json").stdout)["rows"]

    assert rows(("*", -99)) == rows(("y", -99)) == 380
    assert rows(("*", "")) == rows(("*", -99), ("y", "")) == 400


def test_value_labels_that_are_no_answer(tmp_path):
    labels = {
        "mood": dict(enumerate("abcde", 1)) | {6: "Don't know"},
        "weight": {500: "off the scale"},
        "pain": {0: "none", 10: "worst"},
    }
    columns = {
        "mood": np.where(HIDDEN, 6, COLUMNS["scale"]),
        "weight": np.where(HIDDEN, 500, COLUMNS["age"]),
        "pain": RNG.integers(0, 11, 400),
    }
    pyreadstat.write_sav(pd.DataFrame(columns), tmp_path / "t.sav", variable_value_labels=labels)
    table, y, arm = read_table(tmp_path / "t.sav"), Y.to_numpy(), ARM.to_numpy()
    with pytest.raises(InputError, match="Don't know"):
        read(table[["pain", "mood"]], "mood", arm)
    with pytest.raises(InputError, match="off the scale"):
        read(table, y, arm)
    for code in (6, "don't know"):
        trial = read(table, "mood", arm, missing_codes={"mood": [code], "weight": [500]})
        np.testing.assert_array_equal(trial.outcome, COLUMNS["scale"][~HIDDEN])
    assert trial.encoding.center[1] == pytest.approx(columns["pain"][~HIDDEN].mean())


@pytest.mark.parametrize(("mark", "blank"), [("Y", ""), ("x", None), (1, np.nan), (True, None)])
def test_a_flag_that_is_marked_or_blank(mark, blank, tmp_path):
    flagged = COLUMNS["yes"] == 1
    table = X.assign(smoker=[mark if x else blank for x in flagged])
    y = Y + 9 * ARM * flagged
    fit(table, y).rule_.save(tmp_path / "r.json")
    expected = fit(X.assign(smoker=flagged), y).decision_function(X.assign(smoker=flagged))
    np.testing.assert_allclose(load_rule(tmp_path / "r.json").decision_function(table), expected)


def test_a_region_called_na_is_kept_apart_from_blanks():
    region = pd.Series(RNG.choice(["NA", "EU", "APAC"], 400))
    for column in (region, region.mask(HIDDEN, "")):
        table, plain = X.assign(r=column), X.assign(r=column.replace({"NA": "US", "": "none"}))
        y = Y.mask(X.index == 1)
        estimator = fit(table, y, missing_outcome="weight")
        assert "r[NA]" in estimator.coef_
        expected = fit(plain, y, missing_outcome="weight").decision_function(plain)
        np.testing.assert_allclose(estimator.decision_function(table), expected, atol=1e-6)


@pytest.mark.parametrize("stray", ["?", "-", "aaa"])
def test_a_stray_is_named_and_is_not_the_reference(stray):
    estimator = fit(X.assign(site=X.site.mask(X.index == 7, stray)))
    notes = " ".join(estimator.notes_)
    assert f"stray {stray!r}, as in row 7" in notes and "south" not in notes
    assert "site[north]" not in estimator.coef_


def test_a_frame_from_pandas_read_sas(tmp_path):
    table = X.assign(y=Y, arm=1.0 * ARM, w=1.0 * ~HIDDEN, name=ARM.map({0: "placebo", 1: "drug"}))
    pyreadstat.write_xport(table, tmp_path / "t.xpt", file_format_version=5)
    sas = pd.read_sas(tmp_path / "t.xpt", encoding=None)
    expected = fit(X).coef_
    for arm, arms in ((sas.arm, None), (sas.name, ("placebo", "drug"))):
        estimator = fit(sas[list(X)], sas.y, arm, arms=arms)
        pd.testing.assert_series_equal(estimator.coef_, expected)
        assert estimator.rule_.arms == (arms or (0, 1))
    assert len(DRITR().read(X, Y, treatment=ARM, sample_weight=sas.w)) == 380


def test_a_covariate_named_intercept():
    with pytest.raises(InputError, match="named 'intercept'"):
        read(X.rename(columns={"age": "intercept"}))
    assert "intercept" not in read(X.assign(intercept=1)).encoding.names


@pytest.mark.filterwarnings("error::dritr_models.DritrWarning")
def test_new_patients_far_outside_the_trial(tmp_path):
    table = X.assign(age=COLUMNS["age"], cd4=COLUMNS["count"])
    fit(table).rule_.save(tmp_path / "r.json")
    rule = load_rule(tmp_path / "r.json")
    for covariate in (c for c in rule.covariates if c.kind == "number"):
        low, high = covariate.range
        assert low < table[covariate.name].min() and table[covariate.name].max() < high
    rule.predict(table.assign(age=85))
    for name, value in (("age", 480), ("age", -99), ("cd4", -99)):
        with pytest.warns(DritrWarning, match=rf"'{name}' is far outside .* row 3 \({value}\)"):
            rule.predict(table.assign(**{name: table[name].mask(X.index == 3, value)}))
