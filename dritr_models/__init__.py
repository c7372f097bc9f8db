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
    "core.worst_case": ("worst_case",),
    "data.files": ("read_table",),
    "data.rules": ("Rule", "load_rule"),
    "data.sample": ("load_opt",),
    "estimators.a_learning": ("RobustALearner",),
    "estimators.calibration": ("CalibratedDRITR",),
    "estimators.dr_itr": ("DRITR",),
    "estimators.marginal_quantile": ("MarginalQuantileITR",),
    "estimators.q_learning": ("PenalizedQLearner",),
    "estimators.residual_weighted": ("ResidualWeightedITR",),
    "estimators.rule_path": ("RulePath",),
    "inference.shift": ("measure_shift",),
    "exchange.comparison": ("compare",),
    "exchange.exports": ("export",),
    "exchange.instances": ("Instance",),
    "exchange.statement": ("describe",),
    "formulations.capacity": ("RateGap",),
    "formulations.edits": (
        "AtMost", "Bounds", "Fix", "IntegerPoints", "LinearConstraint", "Shrink", "Sign",
    ),
    "formulations.population": ("build_worst_case",),
    "inference.coefficients": ("CoefficientSummary",),
    "inference.evaluation": ("Evaluation", "cross_evaluate", "evaluate"),
    "report.html": ("write_report",),
    "solving.forms": ("solve",),
    "solving.population": ("solve_worst_case",),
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
