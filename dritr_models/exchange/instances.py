"""An instance: one full model as data, with a reference result. Loading one runs no code."""

import warnings
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyomo.environ as pyo

from dritr_models.algorithms.box import fit_box
from dritr_models.algorithms.convex import solve_convex
from dritr_models.algorithms.engine import Engine, Iterate
from dritr_models.algorithms.forms import blank_rule, check_built, describe_convex, solve_built
from dritr_models.algorithms.record import aim_of
from dritr_models.backends.catalogue import find_solver
from dritr_models.backends.matrix import read_model
from dritr_models.backends.verified import solve_form
from dritr_models.core.arrays import Array
from dritr_models.core.errors import DritrWarning, InputError
from dritr_models.core.problems import ConvexProblem, RobustProblem
from dritr_models.core.risk import RampRisk, decision_risk
from dritr_models.exchange import records
from dritr_models.exchange.changes import apply_changes, find_changes, keeps_the_loss
from dritr_models.exchange.solving import Options, recorded_rule
from dritr_models.files import instance_v1
from dritr_models.files import instance_v2 as schema
from dritr_models.files.documents import FilePath, damaged, read_document, write_text
from dritr_models.formulations.convex import build_convex
from dritr_models.formulations.editing import applied_edits, apply_edits
from dritr_models.formulations.edits import EditRecord
from dritr_models.formulations.exact import build_exact, gets_arm, open_box
from dritr_models.formulations.history import accept_state, has_edited_loss
from dritr_models.formulations.joint import build_joint
from dritr_models.rules.rule import Rule

_SLACK = 1e-5
"""How far a reference may be moved to meet the constraints, which it met only to a tolerance."""


@dataclass(frozen=True, eq=False)
class Instance:
    """A model that can be saved, sent, rebuilt and solved again."""

    form: instance_v1.Form
    problem: ConvexProblem | RobustProblem = field(repr=False)
    rule: Rule = field(repr=False)
    """The method, its settings and the rule's features, with no coefficients yet."""
    edits: tuple[EditRecord, ...] = ()
    changes: instance_v1.Changes | None = field(default=None, repr=False)
    """The effect of every edit that is not a record."""
    start: Array | None = field(default=None, repr=False)
    """The standardised rule at which a joint or exact model is initialised."""
    limit: float | None = field(default=None, repr=False)
    """The exact model's bound on standardised coefficients."""
    reference: schema.Reference | None = None
    description: str = ""

    @classmethod
    def from_model(cls, model: pyo.ConcreteModel, description: str = "") -> Self:
        """The instance of a model from ``build_model``, with its edits and any changes by hand."""
        origin = check_built(model, "An instance")
        read_model(model)  # it refuses what a solver would not see, and so a file would not hold
        fit_box(model)
        has_start, rule = isinstance(origin.problem, RobustProblem), blank_rule(model)
        base = cls(
            form=origin.form,
            problem=origin.problem,
            rule=replace(rule, aim=aim_of(rule.aim, has_edited_loss(model))),
            edits=tuple(edit for edit in applied_edits(model) if isinstance(edit, EditRecord)),
            start=np.array([v.value or 0.0 for v in model.theta.values()]) if has_start else None,
            limit=float(model.limit.value) if origin.form == "exact" else None,
            description=description,
        )
        return replace(base, changes=find_changes(model, base.build_model()))

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any = None, **arguments: Any) -> Self:
        """The instance for the arguments of ``build_model``, with a reference result."""
        if not hasattr(estimator, "build_model"):
            raise InputError(f"from_estimator needs an estimator; got {type(estimator).__name__}.")
        instance = cls.from_model(estimator.build_model(X, y, **arguments))
        return instance.with_reference(solver_of(estimator), estimator.time_limit)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read and validate a file that `save` or ``dritr export`` wrote."""
        earlier = [instance_v1.InstanceFile]
        file = read_document(path, "instance", schema.InstanceFile, earlier, schema.MAX_MEGABYTES)
        rule = Rule.from_record(file.rule)
        try:
            problem, edits = (
                records.read_problem(file, rule),
                tuple(map(records.read_edit, file.edits)),
            )
        except ValueError as error:
            raise damaged(path, "instance", error) from error
        return cls(
            form=file.form,
            problem=problem,
            rule=rule,
            edits=edits,
            changes=file.changes,
            start=None if file.start is None else np.array(file.start),
            limit=file.limit,
            reference=file.reference,
            description=file.description,
        )

    def save(self, path: FilePath) -> None:
        """Write the instance as JSON, and warn that it holds patient rows."""
        write_text(path, self.to_json())
        warn_of_patient_rows(path, len(self.problem.space.patients))

    def to_json(self) -> str:
        file = schema.InstanceFile(
            description=self.description,
            form=self.form,
            rule=self.rule.to_record(),
            edits=list(map(asdict, self.edits)),  # type: ignore[arg-type]
            changes=self.changes,
            reference=self.reference,
            start=None if self.start is None else self.start.tolist(),
            limit=self.limit,
            **records.write_problem(self.problem),
        )
        text = file.model_dump_json() + "\n"
        if len(text.encode()) > schema.MAX_MEGABYTES * 2**20:
            raise InputError(
                f"This instance is over {schema.MAX_MEGABYTES} MB, the limit for instance files. "
                "Export the model as .mps or .nl, or use a sample of the rows."
            )
        return text

    def build_model(self) -> pyo.ConcreteModel:
        """A new copy of the full model, which `solve` and `export` accept."""
        if isinstance(self.problem, ConvexProblem):
            model = build_convex(self.problem)
        elif self.form == "joint":
            model = build_joint(RampRisk.at(self.problem, np.asarray(self.start)))
        else:
            model = build_exact(self.problem, np.asarray(self.start), self.limit)
        model.name = model.origin.form = self.form
        is_edited = self.changes is not None and bool(self.changes.loss or self.changes.objective)
        model.origin.rule = replace(self.rule, aim=aim_of(self.rule.aim, is_edited))
        apply_edits(model, self.edits)
        try:
            if self.changes:
                apply_changes(model, self.changes)
                accept_state(model)
        except (LookupError, ArithmeticError, TypeError, ValueError) as error:
            raise InputError(
                f"The instance is damaged: its changes do not fit its model ({error!r}). "
                "Restore the file or write it again."
            ) from error
        return model

    def solve(
        self,
        solver: Any = "auto",
        time_limit: float | None = None,
        *,
        solver_options: Options = None,
        verbose: bool = False,
    ) -> Rule:
        """Solve the full model, and return its rule."""
        return self.attempt(find_solver(solver, solver_options, verbose), time_limit, warm=True)[0]

    def attempt(
        self, solver: Any, time_limit: float | None, *, warm: bool = False
    ) -> tuple[Rule, float]:
        """The full model's rule, and the largest violation of a constraint.

        The joint model always begins at `start`, because that decides which optimum is meant.
        """
        model = self.build_model()
        point, engine = solve_built(model, solver, time_limit, warm=warm or self.form == "joint")
        assert point.answer is not None
        recomputed = keeps_the_loss(self.changes)
        objective = self._objective(point) if recomputed else point.answer.objective
        return recorded_rule(model, point, engine, objective), point.answer.violation

    def with_reference(self, solver: Any = "auto", time_limit: float | None = None) -> Self:
        """This instance with a reference result, found as a fit would find it."""
        problem = self.problem
        if isinstance(problem, ConvexProblem) and self.changes is None:
            engine = Engine.configure(solver, time_limit)
            engine = engine.with_edits(self.edits, problem.space)
            anchor = Iterate(problem.folded.center) if problem.folded else None
            fit = solve_convex(problem, engine, anchor)
            solution = describe_convex(fit, engine, problem.unit, len(problem.rows))
            rule = self.rule.with_coefficients(np.asarray(fit.point.original), solution)
        else:
            rule = self.solve(solver, time_limit)
        return replace(self, reference=records.write_reference(rule))

    def against_reference(self, rule: Rule) -> dict[str, float]:
        """A solved rule's `gap` above the reference, and the share of decisions in `agreement`.

        The gap is relative to the reference's size plus the objective's unit.
        """
        if self.reference is None or rule.solution is None:
            return {"gap": np.nan, "agreement": np.nan}
        space, reference = self.problem.space, self.reference
        ours, theirs = (
            space.decide(space.features, space.to_scaled(table))
            for table in (rule.linear.table, records.read_reference(reference))
        )
        gap = self._gap(rule.solution.objective, reference)
        return {"gap": gap, "agreement": float(np.mean(ours == theirs))}

    def reference_shortfall(self, time_limit: float | None = None) -> float:
        """How far the reference's coefficients fall short of its objective, as a relative gap.

        The model is solved with the rule held at them. It is infeasible if they break an edit.
        """
        reference, model = self.reference, self.build_model()
        assert reference is not None
        space = self.problem.space
        held = space.to_scaled(records.read_reference(reference))
        if self.form == "exact":  # the reference may lie outside the box, or inside the margin
            open_box(model)
            chosen = space.decide(space.features, held).tolist()
            for i, arm in zip(space.patients.tolist(), chosen, strict=True):
                if i in model.rows:
                    model.side_constraints.add(gets_arm(model, i)[arm] == 1)
        for variable, value in zip(model.theta.values(), held.tolist(), strict=False):
            model.side_constraints.add((value - _SLACK, variable, value + _SLACK))
        form = read_model(model)
        objective = solve_form(model, form, None, time_limit).objective
        return int(form.objective.sense) * self._gap(objective, reference)

    def _gap(self, objective: float, reference: schema.Reference) -> float:
        unit = self.problem.unit if isinstance(self.problem, ConvexProblem) else 1.0
        return float((objective - reference.objective) / (abs(reference.objective) + unit))

    def _objective(self, point: Iterate) -> float:
        """The objective of a rule, from the rows themselves rather than the model's variables."""
        problem = self.problem
        if isinstance(problem, ConvexProblem):
            return problem.unit * (problem.fit_value(point.theta) + point.penalty)
        if self.form == "joint":
            return RampRisk.at(problem, point.theta).value + point.penalty
        return decision_risk(problem, problem.decide(point.theta)) + point.penalty


def solver_of(estimator: Any) -> Any:
    return find_solver(estimator.solver, estimator.solver_options, estimator.verbose)


def warn_of_patient_rows(path: FilePath, count: int) -> None:
    warnings.warn(
        f"{path} holds patient rows ({count:,} of them). Guard it as you do the trial's data.",
        DritrWarning,
        stacklevel=3,
    )
