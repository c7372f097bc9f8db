"""Instances by solvers: the same full model for each, with every answer checked."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from dritr_models.backends.catalogue import (
    KNOWN,
    MissingSolverError,
    Solver,
    UnsuitedSolverError,
    find_solver,
)
from dritr_models.backends.matrix import read_model
from dritr_models.backends.tolerances import OPTIMALITY, PROVEN
from dritr_models.core.checks import check_number
from dritr_models.core.errors import (
    DritrError,
    InfeasibleError,
    InputError,
    LicenceError,
    SolverError,
    TimeLimitError,
    UnboundedError,
)
from dritr_models.core.progress import progress
from dritr_models.exchange.instances import Instance
from dritr_models.exchange.solving import Options

COLUMNS = (
    "instance", "class", "solver", "status", "objective", "gap", "violation", "agreement",
    "seconds", "message",
)  # fmt: skip
_FAILURES = {
    MissingSolverError: "not_installed",
    UnsuitedSolverError: "unsupported",
    LicenceError: "licence",
    TimeLimitError: "no_answer",
    InfeasibleError: "infeasible",
    UnboundedError: "unbounded",
}
Source = Instance | str | os.PathLike[str]
_SOURCE = (Instance, str, os.PathLike)


def compare(
    instances: Source | Iterable[Source] | Mapping[str, Source],
    solvers: Any = None,
    time_limit: float = 60.0,
    *,
    solver_options: Options = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """One row for each instance and solver. A solver that is missing or fails gets a row too.

    `instances` are instances, files or folders of .json files. `solvers` are names, profiles,
    folders of .toml profiles or Pyomo solver objects; by default, all that ``dritr solvers`` lists.
    """
    check_number("time_limit", time_limit, above=0)
    loaded = load_instances(instances)
    classes = {name: read_model(one.build_model()).model_class for name, one in loaded.items()}
    chosen = _expand(KNOWN if solvers is None else solvers, ".toml")
    if solver_options and len(chosen) > 1:
        raise InputError("Options belong to one solver. To compare several, give each a profile.")
    rows = [
        {"instance": name, "class": classes[name], "solver": _solver_name(solver)}
        | _attempt(loaded[name], solver, time_limit, solver_options, verbose)
        for name, solver in progress(list(product(loaded, chosen)), "Solving")
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def find_faults(
    instances: Mapping[str, Instance], table: pd.DataFrame, required: Iterable[str], seconds: float
) -> Iterator[str]:
    """Each reason why a comparison does not confirm every instance's reference.

    A solver that is not installed counts only if it is `required`.
    """
    absent = set(table.loc[table["status"] == "not_installed", "solver"])
    yield from (f"{solver} is not installed" for solver in required if solver in absent)
    finished = table["status"].isin(["optimal", "stationary"])
    for row in table[table["status"].isin(["failed", "infeasible", "unbounded"])].itertuples():
        yield f"{row.solver} on {row.instance} failed"
    for row in table[finished & (table["gap"].abs() > OPTIMALITY)].itertuples():
        yield f"{row.solver} on {row.instance} missed the reference"
    for name, instance in instances.items():
        if instance.reference is None:
            yield f"{name} has no reference to check"
        elif not finished[table["instance"] == name].any():
            yield f"no solver finished {name}, so it was not checked"
        elif fault := _fault_of_reference(instance, seconds):
            yield f"the coefficients of the reference in {name} {fault}"


def _fault_of_reference(instance: Instance, seconds: float) -> str | None:
    try:
        shortfall = instance.reference_shortfall(seconds)
    except InfeasibleError:
        return "break the model's constraints"
    except SolverError as error:
        return f"could not be checked ({error})"
    return f"miss its objective by {shortfall:.1e}" if shortfall > PROVEN else None


def _attempt(
    instance: Instance, solver: Any, seconds: float, options: Options, verbose: bool
) -> dict[str, Any]:
    try:
        rule, violation = instance.attempt(find_solver(solver, options, verbose), seconds)
    except DritrError as error:
        return {"status": _FAILURES.get(type(error), "failed"), "message": str(error)}
    assert rule.solution is not None
    return instance.against_reference(rule) | {
        "status": str(rule.solution.status),
        "objective": rule.solution.objective,
        "violation": violation,
        "seconds": rule.solution.solver_seconds,
        "message": "",
    }


def load_instances(instances: Any) -> dict[str, Instance]:
    """The first argument of `compare`, loaded, under the names that its table uses."""
    if not isinstance(instances, Mapping):
        sources = _expand(instances, ".json")
        stems = [Path(s).stem if not isinstance(s, Instance) else s.form for s in sources]
        instances = {
            f"{stem} ({number})" if stems.count(stem) > 1 else stem: source
            for number, (stem, source) in enumerate(zip(stems, sources, strict=True), start=1)
        }
    return {n: s if isinstance(s, Instance) else Instance.load(s) for n, s in instances.items()}


def _expand(sources: Any, suffix: str) -> list[Any]:
    """One source or many as a list, with each folder replaced by its files."""
    found: list[Any] = []
    is_single = isinstance(sources, _SOURCE) or not isinstance(sources, Iterable)
    for source in [sources] if is_single else sources:
        if suffix == ".toml" and not isinstance(source, str | os.PathLike):
            found.append(find_solver(source))
        elif not isinstance(source, _SOURCE):
            raise InputError(f"Expected a name, a path or an Instance; got {source!r}.")
        elif isinstance(source, Instance) or source in KNOWN or not Path(source).is_dir():
            found.append(source)
        elif files := sorted(Path(source).glob(f"*{suffix}")):
            found += files
        else:
            raise InputError(f"The folder {source} holds no {suffix} files.")
    return found


def _solver_name(solver: Any) -> str:
    if isinstance(solver, Solver):
        return solver.name
    return Path(solver).stem if str(solver).lower().endswith(".toml") else str(solver)
