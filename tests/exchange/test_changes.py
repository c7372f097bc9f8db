"""What a model says of the changes made to it, and the check of its reference."""

from dataclasses import replace

import pyomo.environ as pyo
import pytest
from mixed_units import X, build
from solver_support import INSTANCES, need

from dritr_models import (
    InputError,
    Instance,
    LinearConstraint,
    RobustALearner,
    Shrink,
    Sign,
    compare,
    describe,
    export,
    solve,
)

EDITS = (Sign("age", "-"), LinearConstraint({"bmi": 1}, upper=0), Shrink("bmi", 1))


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda m: m.coef["age"].setub(None), (1, 2)),
        (lambda m: m.side_constraints[1].deactivate(), (0, 2)),
        (lambda m: m.penalty.set_value(0), (0, 1)),
        (lambda m: m.penalty.set_value(m.penalty.expr + m.coef["age"] ** 2), (0, 1, 2)),
        (lambda m: m.coef["age"].fix(-1), (0, 1, 2)),
        (lambda m: m.split[3].deactivate(), (0, 1, 2)),
        (lambda m: m.add_component("c", pyo.Constraint(expr=m.intercept <= 0)), (0, 1, 2)),
    ],
)
def test_a_rule_names_only_the_edits_that_still_hold(change, kept):
    model = build(*EDITS).clone()
    change(model)
    named = (*(repr(EDITS[i]) for i in kept), "changed by hand")
    assert solve(model).edits == named == Instance.from_model(model).solve().edits


def test_an_untouched_model_is_not_called_changed():
    model, named = build(*EDITS), tuple(map(repr, EDITS))
    assert solve(model).edits == solve(model).edits == solve(model.clone()).edits == named
    assert solve(build()).edits == ()
    assert Instance.load(INSTANCES / "qcqp-median-ball.json").solve().edits == ("within_ball",)


def test_a_budget_is_not_called_a_change_by_hand():
    assert solve(build(budget=0.3)).edits == ()


def test_the_check_fails_unless_a_reference_was_confirmed(dritr, tmp_path):
    path = INSTANCES / "lp-median.json"
    instance = Instance.load(path)
    negated = {"coefficients": [-x for x in instance.reference.coefficients]}
    replace(instance, reference=None).save(tmp_path / "none.json")
    replace(instance, reference=instance.reference.model_copy(update=negated)).save(
        tmp_path / "negated.json"
    )
    for file, solvers, reason in [
        (path, "highs,hihgs", "hihgs is not installed"),
        (INSTANCES / "nlp-dr-joint.json", "highs", "no solver finished"),
        ("none.json", "highs", "no reference"),
        ("negated.json", "highs", "miss its objective"),
    ]:
        assert reason in dritr("compare", file, "--solvers", solvers, "--check", code=1).stderr


@pytest.mark.parametrize("path", sorted(INSTANCES.glob("*.json")), ids=lambda path: path.stem)
def test_each_shipped_reference_reaches_its_objective(path):
    need("scip")
    assert abs(Instance.load(path).reference_shortfall()) < 1e-5


@pytest.mark.parametrize(
    "call",
    [
        lambda: describe(RobustALearner()),
        lambda: compare(None),
        lambda: export(build(), None),
        lambda: Instance.from_estimator(None, X),
    ],
)
def test_a_wrong_argument_is_an_input_error(call):
    with pytest.raises(InputError):
        call()
