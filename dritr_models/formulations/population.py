"""The worst-case problem of a given rule: the primal of the risk that DR-ITR minimises."""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from numpy.typing import ArrayLike

from dritr_models.core.ambiguity import worst_case
from dritr_models.core.errors import InputError
from dritr_models.formulations.rule_block import linear
from dritr_models.rules.rule import Rule


def build_worst_case(
    rule: Rule,
    X: Any,
    effect: ArrayLike,
    c: float,
    k: float = 2.0,
    sample_weight: ArrayLike | None = None,
) -> pyo.ConcreteModel:
    """The reweighting of the rows of `X` under which `rule` does worst.

    `effect` is each row's benefit from the second arm, such as a fitted estimator's ``effect_``.
    With shares w, and gains g = effect where the rule treats and -effect elsewhere::

        min   sum_i w[i] * g[i] * ratio[i]                    objective
        s.t.  sum_i w[i] * ratio[i] = 1                       total
              sum_i w[i] * (ratio[i] / c)**k <= 1             radius
              ratio >= 0

    At k = ∞ the radius becomes the bound ``ratio <= c``. At c = 1 every ratio is 1.
    """
    worst_case(effect, c, k, sample_weight)  # it checks these four
    benefit, score = np.asarray(effect, dtype=float), rule.decision_function(X)
    if len(benefit) != len(score):
        raise InputError(f"effect has {len(benefit):,} values, but X has {len(score):,} rows.")
    shares = np.ones(len(score)) if sample_weight is None else np.asarray(sample_weight, float)
    shares = shares / shares.sum()
    is_box = math.isinf(k) or c == 1
    model = pyo.ConcreteModel(name="worst_case")
    model.rows = pyo.Set(initialize=range(len(score)))
    model.share = pyo.Param(model.rows, initialize=dict(enumerate(shares.tolist())))
    model.ratio = pyo.Var(model.rows, bounds=(0, float(c) if is_box else None), initialize=1.0)
    ratios = list(model.ratio.values())
    model.total = pyo.Constraint(expr=linear(shares.tolist(), ratios) == 1)
    if not is_box:
        prices = (shares / float(c) ** k).tolist()
        powers = (price * ratio ** float(k) for price, ratio in zip(prices, ratios, strict=True))
        model.radius = pyo.Constraint(expr=pyo.quicksum(powers) <= 1)
    model.side_constraints = pyo.ConstraintList(doc="the user's constraints")
    gains = np.where(score > 0, benefit, -benefit)
    model.objective = pyo.Objective(expr=linear((shares * gains).tolist(), ratios))
    return model
