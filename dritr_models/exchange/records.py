"""Problems to the records of an instance file, and back. Reading checks that the parts fit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array, Index
from dritr_models.core.design import Design
from dritr_models.core.losses import Loss
from dritr_models.core.problems import ConvexProblem, Penalty, Quadratic, RobustProblem
from dritr_models.core.space import RuleSpace
from dritr_models.files import instance_v2 as schema
from dritr_models.formulations.edits import EditRecord
from dritr_models.rules.rule import Rule

_EDIT_OF_KIND = {edit.kind: edit for edit in get_args(EditRecord)}
_SHARE_ERROR = 1e-9


def write_problem(problem: ConvexProblem | RobustProblem) -> dict[str, Any]:
    """The file's fields `problem` and `patients`."""
    space = problem.space
    patients = schema.Patients(
        covariates=list(map(list, space.covariates)),
        center=space.center.tolist(),
        spread=space.spread.tolist(),
        unit=float(space.unit),
        positions=space.patients.tolist(),
        features=space.features.tolist(),
        contrasts=space.contrasts.tolist(),
        mixing=None if space.mixing is None else space.mixing.tolist(),
        row_scales=None if space.row_scales is None else space.row_scales.tolist(),
    )
    shared = {
        "positions": problem.rows.tolist(),
        "weights": problem.weights.tolist(),
        "ridge": problem.penalty.ridge.tolist(),
        "lasso": problem.penalty.lasso.tolist(),
    }
    if isinstance(problem, RobustProblem):
        k = problem.ambiguity.k
        decisions = schema.Decisions(
            **shared,
            c=float(problem.ambiguity.c),
            k=None if math.isinf(k) else float(k),
            losses=problem.losses.tolist(),
            features=problem.features.tolist(),
            all_pairs=problem.all_pairs,
        )
        return {"problem": decisions, "patients": patients}
    loss, zeros = problem.loss, np.zeros(problem.design.width)
    folded = problem.folded or Quadratic(zeros, 0.0, zeros)
    assert folded.hessian is None, "only a condensed model has one"
    regression = schema.Regression(
        **shared,
        slopes=None if loss.is_quadratic else (float(loss.lower), float(loss.upper)),
        softness=float(loss.softness),
        dead_zone=float(loss.dead_zone),
        unit=float(problem.unit),
        extra_names=list(space.extra_names),
        constant=float(folded.value_and_gradient(zeros)[0]),
        tangent=folded.gradient.tolist(),
        target=problem.target.tolist(),
        design=problem.design.rows(slice(None)).tolist(),
        pairs=None if problem.pairs is None else list(map(tuple, problem.pairs.tolist())),
    )
    return {"problem": regression, "patients": patients}


def read_problem(file: schema.InstanceFile, rule: Rule) -> ConvexProblem | RobustProblem:
    """Raises a ValueError if the file's parts do not fit together."""
    space, rows = _read_space(file.patients, rule), file.problem
    if isinstance(rows, schema.Decisions) != (file.form in ("joint", "exact")):
        raise ValueError(f"a {file.form} model cannot be made of {rows.kind}")
    if (
        file.reference is not None
        and read_reference(file.reference).shape != rule.linear.table.shape
    ):
        raise ValueError("the reference's coefficients do not fit the rule")
    if isinstance(rows, schema.Regression):
        return _read_regression(rows, replace(space, extra_names=tuple(rows.extra_names)))
    _array("start", file.start or [], space.width)
    count = len(rows.positions)
    weights, features = (
        _array("weights", rows.weights, count),
        _array("features", rows.features, count, space.size),
    )
    if abs(weights.sum() - 1) > _SHARE_ERROR or (features[:, 0] != 1).any():
        raise ValueError("the weights must sum to 1, and the first feature must be 1")
    return RobustProblem(
        space=space,
        features=features,
        losses=_array("losses", rows.losses, count, len(space.arms)),
        weights=weights,
        rows=_positions(rows.positions),
        penalty=_read_penalty(rows, space.width),
        ambiguity=Ambiguity(rows.c, rows.k or math.inf),
        all_pairs=rows.all_pairs,
    )


def write_reference(rule: Rule) -> schema.Reference:
    assert rule.solution is not None
    others = rule.linear.table[1] if len(rule.arms) == 2 else rule.linear.table[1:]
    return schema.Reference(
        solver=rule.solution.solver,
        status=rule.solution.status.value,
        objective=float(rule.solution.objective),
        bound=None if rule.solution.bound is None else float(rule.solution.bound),
        intercept=others[..., 0].tolist(),
        coefficients=others[..., 1:].tolist(),
    )


def read_reference(reference: schema.Reference) -> Array:
    """Each arm's intercept and coefficients."""
    others = np.column_stack([np.ravel(reference.intercept), np.atleast_2d(reference.coefficients)])
    return np.vstack([np.zeros(others.shape[1]), others])


def read_edit(record: schema.Edit) -> EditRecord:
    edit: EditRecord = _EDIT_OF_KIND[record.kind](**record.model_dump())
    return edit


def _read_space(patients: schema.Patients, rule: Rule) -> RuleSpace:
    names, arms = tuple(feature.name for feature in rule.features), len(rule.arms)
    if len(set(names)) < len(names) or len(patients.covariates) != len(names):
        raise ValueError("each feature needs a name of its own, and its covariates")
    size, scales = len(names) + 1, patients.row_scales
    space = RuleSpace(
        names=names,
        covariates=tuple(map(tuple, patients.covariates)),
        center=_array("center", patients.center, len(names)),
        spread=_array("spread", patients.spread, len(names)),
        features=_array("features", patients.features, len(patients.positions), size),
        patients=_positions(patients.positions),
        arms=rule.arms,
        contrasts=_array("contrasts", patients.contrasts, arms, arms - 1),
        mixing=None if patients.mixing is None else _array("mixing", patients.mixing, size, size),
        unit=patients.unit,
        row_scales=None
        if scales is None
        else _array("row_scales", scales, len(patients.positions)),
    )
    space.to_scaled(rule.linear.table)  # a singular contrast or mixing raises here
    return space


def _read_regression(rows: schema.Regression, space: RuleSpace) -> ConvexProblem:
    if rows.dead_zone if rows.softness else rows.slopes is None:
        raise ValueError("a soft loss has no dead zone, and a sharp one needs slopes")
    count, width = len(rows.positions), space.width
    pairs = None if rows.pairs is None else _array("pairs", rows.pairs, count, 2).astype(np.intp)
    if pairs is not None and not np.isin(pairs, range(len(space.arms))).all():
        raise ValueError("a pair names an arm that the rule does not have")
    is_known = np.isin(rows.positions, space.patients).all() and (np.diff(space.patients) > 0).all()
    if space.row_scales is not None and not is_known:
        raise ValueError("row_scales needs every row among the patients, in rising order")
    folded = Quadratic(np.zeros(width), rows.constant, _array("tangent", rows.tangent, width))
    return ConvexProblem(
        space=space,
        design=Design.dense(_array("design", rows.design, count, width)),
        target=_array("target", rows.target, count),
        weights=_array("weights", rows.weights, count),
        loss=Loss(*(rows.slopes or (-math.inf, math.inf)), rows.softness, rows.dead_zone),
        penalty=_read_penalty(rows, width),
        rows=_positions(rows.positions, rows.pairs),
        folded=folded if rows.constant or any(rows.tangent) else None,
        unit=rows.unit,
        pairs=pairs,
    )


def _read_penalty(rows: schema.Regression | schema.Decisions, width: int) -> Penalty:
    return Penalty(_array("ridge", rows.ridge, width), _array("lasso", rows.lasso, width))


def _array(name: str, values: Sequence, *shape: int) -> Array:
    is_ragged = len(shape) == 2 and any(len(row) != shape[1] for row in values)
    if len(values) != shape[0] or is_ragged:
        raise ValueError(f"{name} must hold {' by '.join(map(str, shape))} numbers")
    return np.array(values, dtype=float)


def _positions(values: list[int], pairs: list[tuple[int, int]] | None = None) -> Index:
    if len(set(zip(values, pairs or values, strict=True))) < len(values):
        raise ValueError("a position occurs twice")
    return np.array(values, dtype=np.intp)
