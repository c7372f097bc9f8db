"""The sections on how the rule was found, and on what its limits cost."""

from collections.abc import Iterator

import pandas as pd

from dritr_models.core.solution import Solution, Status
from dritr_models.evaluation.verdict import arm_names
from dritr_models.formulations.components import Role, role_of
from dritr_models.report.blocks import Aside, Block, Table, facts_table, number, section
from dritr_models.report.findings import Findings
from dritr_models.rules.rule import Rule

_MOST_ROWS = 10
_FORMS = {
    "convex": "One convex model of the loss, with any edits added.",
    "majorant": "A sequence of convex models, each lying above the smoothed risk (BSUM).",
    "joint": "One nonlinear model of the smoothed worst-case risk and its dual variables.",
    "exact": "An integer model, with a yes-or-no variable for each patient's recommendation.",
    "tree": "An integer model, with a yes-or-no variable for each question that may be asked.",
}


@section("What the limits cost")
def prices(findings: Findings, in_full: bool) -> Iterator[Block]:
    if findings.solution is not None:
        yield from state_prices(findings.rule, findings.solution)


def state_prices(rule: Rule, solution: Solution) -> Iterator[Block]:
    arms = rule.arms
    names = dict(zip(map(str, arms), arm_names(arms), strict=True))
    for arm, gain in solution.gain_per_percent.items():
        lead = f"A budget that allowed {names.get(arm, arm)} for one more percent of patients"
        if gain:
            yield (
                f"{lead} would improve the mean outcome of all patients by about {gain:.2g}, net "
                "of any cost. That is the fit's own estimate, and is not from held-out patients."
            )
        else:
            yield f"{lead} would gain nothing, by the fit's own estimate."
    duals = solution.duals
    duals = duals.drop([x for x in duals.index if Role.DEFINITION in role_of(x.partition("[")[0])])
    if (binding := duals[duals != 0]).empty:
        return
    yield "These limits hold the rule back. Raising one by a unit would change the objective by:"
    shown = binding[binding.abs().nlargest(_MOST_ROWS).index]
    shown.index = pd.Index([_in_words(name, names) for name in shown.index])
    yield Table(shown.map("{:+.4g}".format).to_frame("shadow price"))
    if len(binding) > len(shown):
        yield f"These are the {len(shown)} largest of {len(binding):,}."
    yield Aside("A lower objective is better. The prices hold for small changes only.")


def _in_words(name: str, arms: dict[str, str]) -> str:
    """A part of the model in the reader's words, then by its own name."""
    component, _, index = name.removesuffix("]").partition("[")
    if component == "side_constraints":
        return f"Your constraint number {index} ({name})"
    if component != "coef":
        return name
    for label, arm in arms.items():
        if len(arms) > 2 and index.startswith(f"{label},"):
            index = f"{index.removeprefix(f'{label},')} for {arm}"
            break
    return f"The limit on the coefficient of {index} ({name})"


@section("How it was solved")
def how_it_was_solved(findings: Findings, in_full: bool) -> Iterator[Block]:
    yield describe_solving(findings.rule, findings.solution, in_full)
    if in_full and findings.solution is not None and len(steps := findings.solution.steps) > 1:
        which = f"last {_MOST_ROWS} " if len(steps) > _MOST_ROWS else ""
        yield f"The {which}models that were solved on the way to the rule:"
        yield Table(_step_cells(steps.tail(_MOST_ROWS)))


def _step_cells(steps: pd.DataFrame) -> pd.DataFrame:
    formats = {"form": "{}", "rows": "{:,}", "solver": "{}", "objective": "{:.6g}"}
    cells = pd.DataFrame({name: steps[name].map(x.format) for name, x in formats.items()})
    return cells.set_axis([f"Iteration {iteration}" for iteration in steps["iteration"]])


def describe_solving(rule: Rule, solution: Solution | None, in_full: bool) -> Block:
    unsaid = {"loss_reason", "ambiguity"}  # the section on the rule has them in words
    if rule.settings.get("c") == "inf":  # there is no ball
        unsaid |= {"c", "k"}
    settings = ", ".join(
        f"{name} = {number(value)}"
        for name, value in rule.settings.items()
        if value is not None and name not in unsaid and (name != "cost" or value)
    )
    facts = {"Method": f"{rule.method}: {settings}."}
    if solution is not None:
        if in_full and solution.form in _FORMS:
            facts["Formulation"] = _FORMS[solution.form]
        facts |= _solver_record(solution)
    return facts_table(facts) if in_full else " ".join(facts.values())


def _solver_record(solution: Solution) -> dict[str, str]:
    effort = "1 iteration" if solution.iterations == 1 else f"{solution.iterations} iterations"
    if len(solution.models) > 1:
        effort += f", {len(solution.models)} models solved"
    if solution.seconds:
        effort += f", {solution.seconds:.2f} s"
    record = {
        "Solver": f"The {solution.form} model ({solution.model_class}) went to {solution.solver}: "
        f"{solution.status}, objective {solution.objective:.6g}, {effort}."
    }
    if solution.explicit_rows < solution.rows:
        record["Rows"] = (
            f"{solution.explicit_rows:,} of {solution.rows:,} rows were written out. The others "
            "were folded, and checked against the answer."
        )
    is_open_tree = solution.form == "tree" and solution.status is not Status.OPTIMAL
    if (solution.form == "exact" or is_open_tree) and solution.bound is not None:
        rival = "tree of this size" if solution.form == "tree" else "rule"
        record["Bound"] = (
            f"No {rival} can be below {solution.bound:.6g}, a gap of {solution.gap:.3g}."
        )
    if solution.message:
        record["Note"] = solution.message
    return record
