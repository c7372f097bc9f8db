"""Short rules and scorecards, with HiGHS alone, against enumeration and arithmetic by hand."""

import re
from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from dritr_models import (
    DRITR,
    AtMost,
    Fix,
    InfeasibleError,
    Instance,
    IntegerPoints,
    RobustALearner,
    Sign,
    load_rule,
)
from dritr_models.backends import catalogue

rng = np.random.default_rng(0)
N = 400
X = pd.DataFrame(rng.normal(size=(N, 7)).round(1), columns=[f"x{j}" for j in range(7)]).assign(
    age=rng.normal(50, 10, N).round(),
    cd4=rng.normal(350, 120, N).round(),
    smoker=rng.integers(0, 2, N),
    site=rng.choice(list("abc"), N),
)
EFFECT = (X.age - 50) / 10 + (350 - X.cd4) / 150 + 1.5 * (X.site == "c") + 0.3 * X.x1 - 0.5
ARM = rng.integers(0, 2, N)
Y = X.x0 + (ARM - 0.5) * EFFECT + rng.normal(size=N) / 2
CARD = [AtMost(3), IntegerPoints(5)]


@pytest.fixture(autouse=True)
def default_install(monkeypatch):
    monkeypatch.setattr(catalogue, "_has_module", lambda name: name == "highspy")


def robust(*edits, **parameters):
    return DRITR(alpha=0.01, edits=list(edits), solver="highs", **parameters)


def used(learner):
    return learner.rule_.policy.needs


def by_hand(text, patients):
    """The decisions of a printed card, in exact arithmetic."""
    lines = re.findall(r"^ +((?:[-+]?[\d.]+ +)+)(if|per|cut-off) ?(.*)$", text, re.MULTILINE)
    if stated := re.search(r"total is above (\S+),", text):
        lines.append((stated[1], "cut-off", ""))

    def holds(question, patient):
        name, sign, value = question.split()
        cell = patient[name]
        if sign == "is":
            return str(cell) == value
        return {">=": cell >= float(value), "<": cell < float(value)}[sign]

    def amount(kind, words, patient):
        if kind == "per":
            per, name = words.split(" of ")
            return Fraction(str(patient[name])) / Fraction(per)
        return all(holds(x, patient) for x in words.split(" and ")) if kind == "if" else -1

    totals = [
        sum(np.array([*map(Fraction, n.split())]) * amount(k, w, patient) for n, k, w in lines)
        for patient in patients.to_dict("records")
    ]
    return np.array([np.argmax([0, *total]) for total in totals])


def new_patients():
    draws = np.random.default_rng(1)
    return pd.DataFrame({name: draws.choice(X[name], 600) for name in X})


def test_a_card_has_round_amounts_and_keeps_the_gain():
    card = robust(*CARD).fit(X, effect=EFFECT)
    table = card.rule_.linear.card(card.rule_.arms)
    assert used(card) == {"age", "cd4", "site"}
    assert (table.per["age"], table.per["cd4"]) == (10, 100)
    assert table.points.iloc[:-1].isin(range(-5, 6)).all()
    assert EFFECT @ card.predict(X) > 0.97 * EFFECT.clip(0).sum()
    assert (card.solution_.status, card.solution_.bound) == ("feasible", None)


def test_the_search_matches_every_subset():
    best = min(
        robust().fit(X[list(names)], effect=EFFECT).solution_.objective
        for names in combinations(X.columns[4:], 2)
    )
    found = robust(AtMost(2)).fit(X[X.columns[4:]], effect=EFFECT).solution_.objective
    assert found == pytest.approx(best, abs=1e-6)


def test_least_squares_on_every_subset_is_proven():
    def error(names):
        contrast = np.column_stack([np.ones(N), pd.get_dummies(X[list(names)], dtype=float)])
        design = np.column_stack([(ARM - 0.5)[:, None] * contrast, pd.get_dummies(X, dtype=float)])
        return np.mean((Y - design @ np.linalg.lstsq(design, Y)[0]) ** 2) / 2

    learner = RobustALearner("squared", edits=[AtMost(2)], baseline="linear")
    solution = learner.fit(X, Y, treatment=ARM, propensity=0.5).solution_
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(min(map(error, combinations(X, 2))), rel=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: robust(*CARD),
        lambda: robust(*CARD, budget=0.2),
        lambda: robust(IntegerPoints(2), terms=["cut(age)", "cd4<300*site=c"]),
        lambda: robust(AtMost(2), IntegerPoints(9, {"age": 0.3, "cd4": 0.01})),
        lambda: RobustALearner("huber", edits=CARD),
        lambda: RobustALearner("pinball", edits=[AtMost(2), IntegerPoints(3, 0.1)]),
    ],
)
@pytest.mark.filterwarnings("ignore::dritr_models.DritrWarning")
def test_the_printed_card_is_the_rule(make, tmp_path):
    learner = make().fit(X, Y, treatment=ARM, propensity=0.5)
    learner.rule_.save(tmp_path / "card.json")
    rule, patients = load_rule(tmp_path / "card.json"), new_patients()
    assert repr(rule) == repr(learner.rule_)
    assert np.array_equal(by_hand(repr(rule), patients), rule.predict(patients))
    assert 0.1 < rule.predict(X).mean() <= (learner.budget or 0.9)


def test_a_card_for_three_arms():
    rewards = pd.DataFrame({0: 0.0, 1: EFFECT, 2: 2 * X.smoker - 1.0})
    card, patients = robust(*CARD).fit(X, rewards=rewards), new_patients()
    assert len(used(card)) == 3 and set(card.predict(X)) == {0, 1, 2}
    assert np.array_equal(by_hand(repr(card.rule_), patients), card.predict(patients))


def test_an_edit_on_one_arm_leaves_the_others_free():
    rewards = pd.DataFrame({0: 0.0, 1: EFFECT, 2: 2 * X.smoker - 1.0})
    coef = robust(AtMost(1, arm=2)).fit(X, rewards=rewards).coef_
    assert np.count_nonzero(coef[2]) == 1 and np.count_nonzero(coef[1]) > 3


def keep_smoker(model):
    model.at_most.used["smoker"].fix(1)


def test_other_edits_steer_the_search():
    signed = robust(*CARD, Sign("age", "-")).fit(X, effect=EFFECT)
    assert signed.coef_.age <= 0 and {"cd4", "site"} <= used(signed)
    fixed = robust(*CARD, Fix("x5", 0.7)).fit(X, effect=EFFECT)
    assert fixed.coef_.x5 == 0.7 and len(used(fixed)) == 3
    assert used(robust(AtMost(2), keep_smoker).fit(X, effect=EFFECT)) == {"smoker", "age"}
    with pytest.raises(InfeasibleError, match=r"at_most\.total"):
        robust(AtMost(1), Fix("x1", 1), Fix("x2", 1)).fit(X, effect=EFFECT)


def test_a_built_model_has_its_steps_and_free_integers(tmp_path):
    model = robust(*CARD).build_model(X, effect=EFFECT)
    assert all(x.is_integer() and not x.fixed for x in model.scorecard.points.values())
    instance = Instance.from_model(model)
    instance.save(tmp_path / "card.json")
    steps = Instance.load(tmp_path / "card.json").edits[1].step
    assert instance.changes is None and steps["age"] == pytest.approx(10 * steps["cd4"])


@pytest.mark.parametrize("edits", [[AtMost(0)], [AtMost(0), IntegerPoints()], CARD])
def test_a_card_with_nothing_to_say(edits):
    rule = robust(*edits).fit(X, effect=np.ones(N)).rule_
    assert repr(rule) == "Give everyone 1."
