"""Individualized treatment rules that withstand population shift and heavy tails.

Names load on first use, so that applying a saved rule needs neither Pyomo nor scikit-learn.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "core.errors": (
        "DritrError", "DritrWarning", "EditError", "InfeasibleError", "InputError",
        "LicenceError", "OverlapError", "SolverError", "TimeLimitError", "UnboundedError",
    ),
    "core.solution": ("Solution", "Status"),
    "core.ambiguity": ("worst_case",),
    "core.sets": ("KL", "Groups", "Means"),
    "files.reading": ("read_table",),
    "rules.rule": ("Rule", "load_rule"),
    "data.sample": ("load_opt",),
    "estimators.a_learning": ("RobustALearner",),
    "estimators.calibration": ("CalibratedDRITR",),
    "estimators.dr_itr": ("DRITR",),
    "estimators.marginal_quantile": ("MarginalQuantileITR",),
    "estimators.policy_tree": ("PolicyTree",),
    "estimators.q_learning": ("PenalizedQLearner",),
    "estimators.residual_weighted": ("ResidualWeightedITR",),
    "methods.calibration.path": ("RulePath",),
    "nuisance.shift": ("measure_shift",),
    "exchange.comparison": ("compare",),
    "exchange.exports": ("export",),
    "exchange.instances": ("Instance",),
    "exchange.statement": ("describe",),
    "formulations.capacity": ("RateGap",),
    "formulations.edits": (
        "AtMost", "Bounds", "Fix", "IntegerPoints", "LinearConstraint", "Shrink", "Sign",
    ),
    "algorithms.declared": ("build_worst_case",),
    "formulations.tree_edits": ("FixArm", "ForbidSplit", "MaxLeaves", "RequireSplit"),
    "evaluation.coefficients": ("CoefficientSummary",),
    "evaluation.evaluation": ("cross_evaluate", "evaluate"),
    "evaluation.result": ("Evaluation",),
    "report.html": ("write_report",),
    "exchange.solving": ("solve",),
    "exchange.sequence": ("export_steps",),
    "algorithms.population": ("solve_worst_case",),
    "studies.runner": ("run_study",),
}  # fmt: skip
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dritr-models")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
