"""The solvers that the package knows: what each can do, where it is, and how to get it."""

import os
import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TextIO, get_args

import numpy as np
import pydantic

from dritr_models.backends.report import PROCESS_LOCK
from dritr_models.backends.tolerances import BARRIER_GAP, NOISE, SEARCH_GAP
from dritr_models.core.checks import check_flag, listing
from dritr_models.core.errors import InputError, SolverError
from dritr_models.files.documents import explain_invalid

ModelClass = Literal["LP", "MILP", "QP", "MIQP", "QCQP", "MIQCQP", "NLP", "MINLP"]
Option = bool | int | float | str
Verbose = bool | Literal["stderr"]
_ALL = frozenset[str](get_args(ModelClass))
_CONTINUOUS = frozenset({"LP", "QP", "QCQP", "NLP"})
_QUADRATIC = _ALL - {"NLP", "MINLP"}
_GLOBAL = ("scip", "baron", "couenne", "maingo", "gurobi")
_NEAR_THE_START = 1e-6
"""A first barrier and push this small keep a non-convex search in its starting basin."""
_INTERIOR_POINT: dict[str, Option] = {
    "tol": NOISE,
    "bound_relax_factor": 0.0,  # a fractional power of a slightly negative number has no value
    "mu_init": _NEAR_THE_START,
    "bound_push": _NEAR_THE_START,
    "bound_frac": _NEAR_THE_START,
}


class MissingSolverError(SolverError):
    """The solver that is needed is not installed."""


class UnsuitedSolverError(SolverError):
    """The chosen solver does not handle the model's class."""


@dataclass(frozen=True)
class Solver:
    """A solver with its settings."""

    name: str
    interface: str
    """Its name in Pyomo's SolverFactory."""
    classes: frozenset[str]
    install: str = ""
    module: str | None = None
    program: str | None = None
    """An executable's name or path."""
    options: Mapping[str, Option] = field(default_factory=dict)
    time_option: str | None = None
    verbose: Verbose = False
    """Whether its log is printed as it is written."""
    own: Any = None
    """The user's own Pyomo solver object, which is then called in place of a new one."""

    @property
    def ordered_classes(self) -> list[str]:
        return [name for name in get_args(ModelClass) if name in self.classes]

    @property
    def stream(self) -> TextIO | None:
        """Where its live log goes."""
        if not self.verbose:
            return None
        return sys.stderr if self.verbose == "stderr" else sys.stdout

    @property
    def is_global(self) -> bool:
        """Whether its bound holds for a non-convex model."""
        return any(name in self.interface.lower() for name in _GLOBAL)

    @property
    def executable(self) -> str | None:
        return shutil.which(self.program, path=_search_path()) if self.program else None

    @property
    def is_installed(self) -> bool:
        if self.own is not None:
            return bool(self.own.available(exception_flag=False))
        if self.program:
            return self.executable is not None
        return _has_module(self.module) if self.module else _pyomo_finds(self.interface)


KNOWN = {
    solver.name: solver
    for solver in (
        Solver("highs", "highs", frozenset({"LP", "MILP", "QP"}), "pip install 'highspy[extras]'",
               module="highspy"),
        Solver("ipopt", "ipopt", _CONTINUOUS,
               "pip install idaes-pse (the ipopt extra), then run: idaes get-extensions; or put "
               "ipopt on PATH (conda install -c conda-forge ipopt)",
               program="ipopt", options=_INTERIOR_POINT, time_option="max_cpu_time"),
        Solver("pounce", "asl:pounce", _CONTINUOUS, "pip install pounce-solver (the pounce extra)",
               program="pounce", options=_INTERIOR_POINT, time_option="max_cpu_time"),
        Solver("scip", "scip", _ALL, "pip install pyscipopt (the scip extra)", module="pyscipopt",
               options={"limits/gap": SEARCH_GAP}),
        Solver("gurobi", "gurobi_direct", _QUADRATIC, "pip install gurobipy", module="gurobipy",
               options={"MIPGap": SEARCH_GAP, "BarConvTol": BARRIER_GAP, "BarQCPConvTol": NOISE},
               time_option="TimeLimit"),
        Solver("cplex", "cplex_direct", _QUADRATIC, "pip install cplex", module="cplex",
               options={"mip_tolerances_mipgap": SEARCH_GAP, "barrier_convergetol": BARRIER_GAP,
                        "barrier_qcpconvergetol": NOISE},
               time_option="timelimit"),
        Solver("xpress", "xpress_direct", _QUADRATIC, "pip install xpress", module="xpress",
               options={"miprelstop": SEARCH_GAP}, time_option="timelimit"),
    )
}  # fmt: skip
"""In the order that "auto" tries them."""

_AUTO = Solver("auto", "auto", _ALL)
"""It carries options and `verbose` to whichever solver is chosen."""
_OTHER_CLASSES = {
    **dict.fromkeys(("glpk", "cbc", "appsi_cbc", "appsi_highs"), frozenset({"LP", "MILP"})),
    **dict.fromkeys(("conopt", "snopt", "minos", "cyipopt"), _CONTINUOUS),
}


class _Profile(pydantic.BaseModel, extra="forbid"):
    solver: str
    description: str = ""
    executable: str | None = None
    classes: list[ModelClass] | None = None
    time_option: str | None = None
    options: dict[str, Option] = {}


def find_solver(
    given: Any, options: Mapping[str, Option] | None = None, verbose: Verbose = False
) -> Solver:
    """The solver for a name, a TOML profile or a Pyomo solver object, with `options` on top."""
    if isinstance(given, Solver):
        solver = given
    elif not isinstance(given, str | os.PathLike):
        solver = _from_object(given)
    elif (text := os.fspath(given)).lower().endswith(".toml"):
        solver = _load_profile(Path(text))
    else:
        solver = _AUTO if text.lower() == "auto" else _by_name(text)
    return replace(
        solver,
        options={**solver.options, **_check_options(options)},
        verbose=verbose
        if verbose == "stderr"
        else check_flag("verbose", verbose) or solver.verbose,
    )


def read_options(settings: Iterable[str]) -> dict[str, Option]:
    """Options typed as NAME=VALUE. A value is a number, true or false if it reads as one."""
    options: dict[str, Option] = {}
    for setting in settings:
        name, equals, text = map(str.strip, setting.partition("="))
        if not (name and equals and text):
            raise InputError(f"A solver option is written NAME=VALUE; got {setting!r}.")
        options[name] = {"true": True, "false": False}.get(text.lower(), text)
        for kind in (float, int):
            with suppress(ValueError):
                options[name] = kind(text)
    return options


def choose_solvers(wanted: Solver | None, model_class: str, *, kinked: bool) -> list[Solver]:
    """The solver to try first and, under "auto", the others to fall back on.

    SCIP goes first on a `kinked` model, because interior-point solvers stall at a kink.
    """
    first = choose_solver(wanted, model_class)
    wanted = wanted or _AUTO
    # Options mean nothing to a second solver, and an LP or QP needs HiGHS's proof in any case.
    if wanted.interface != "auto" or wanted.options or model_class in ("LP", "QP"):
        return [first]
    able = [x for x in KNOWN.values() if model_class in x.classes and x.is_installed]
    able = [replace(solver, verbose=wanted.verbose) for solver in able]
    return sorted(able, key=lambda solver: kinked and solver.name != "scip")


def choose_solver(wanted: Solver | None, model_class: str) -> Solver:
    """The wanted solver if it can solve this class of model, or else the first one that can."""
    able = [solver for solver in KNOWN.values() if model_class in solver.classes]
    wanted = wanted or _AUTO
    if wanted.interface == "auto":
        for solver in able:
            if solver.is_installed:
                return find_solver(solver, wanted.options, wanted.verbose)
        raise MissingSolverError(
            f"This model is of class {model_class}, and no installed solver handles that. "
            f"Install {able[0].name}: {able[0].install}"
        )
    if model_class not in wanted.classes:
        raise UnsuitedSolverError(
            f"{wanted.name} cannot solve this model, of class {model_class}; it handles "
            f"{', '.join(wanted.ordered_classes)}. Use solver 'auto', or one of "
            f"{listing(solver.name for solver in able)}. To get {able[0].name}: {able[0].install}"
        )
    if not wanted.is_installed:
        raise MissingSolverError(
            f"Solver {wanted.name!r} was not found. "
            f"{wanted.install or 'Run `dritr solvers` to see the ones that are installed.'}"
        )
    return wanted


def _by_name(name: str) -> Solver:
    if name.lower() in KNOWN:
        return KNOWN[name.lower()]
    if name.lower() in ("scip_direct", "scip_persistent"):
        return KNOWN["scip"]
    family = next((solver for solver in KNOWN.values() if solver.name in name.lower()), None)
    # An unknown solver may try any class, because its answer is checked like every other.
    return Solver(name, name, _OTHER_CLASSES.get(name, family.classes if family else _ALL))


def _from_object(own: Any) -> Solver:
    if isinstance(own, type) or not (hasattr(type(own), "solve") and hasattr(own, "options")):
        raise InputError(
            "solver must be a name, the path of a TOML profile, or a solver object from "
            f"pyomo.environ.SolverFactory; got {own!r}."
        )
    name = " ".join(
        [str(getattr(own, "name", "")), *(x.__name__ for x in type(own).__mro__)]
    ).lower()
    known = next((solver for solver in KNOWN.values() if solver.name in name), None)
    family = known or _by_name(name.split()[0])
    # Pyomo's in-process interface to SCIP can hang, and APPSI's to HiGHS takes no QP.
    is_appsi = any(".appsi." in x.__module__ for x in type(own).__mro__)
    if (family.name == "scip" and "scipampl" not in name) or (family.name == "highs" and is_appsi):
        return find_solver(family, dict(own.options.items()))
    # The package's settings are spelled for the interface that it would have used.
    is_usual = family.name in ("ipopt", "gurobi", "xpress") or "cplexdirect" in name
    usual = {k: x for k, x in family.options.items() if is_usual and k not in own.options}
    return Solver(
        family.name,
        f"pyomo:{name}",
        family.classes,
        options=usual,
        time_option=family.time_option if is_usual else None,
        own=own,
    )


def _check_options(options: Any) -> dict[str, Option]:
    if options is None:
        return {}
    if isinstance(options, Mapping):
        plain = {k: x.item() if isinstance(x, np.generic) else x for k, x in options.items()}
        if all(isinstance(k, str) and isinstance(x, Option) for k, x in plain.items()):
            return plain
    raise InputError(
        "solver_options must be a dict of the solver's own option names, each with a number, a "
        f"word, True or False; got {options!r}."
    )


def _load_profile(path: Path) -> Solver:
    try:
        profile = _Profile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except pydantic.ValidationError as error:
        raise InputError(f"Solver profile {path} is invalid: {explain_invalid(error)}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read solver profile {path}: {error}") from error
    base = _by_name(profile.solver)
    if profile.executable and base.module:
        raise InputError(f"Solver profile {path} names an executable, but {base.name} has none.")
    program = profile.executable and os.path.expanduser(profile.executable)
    if program and os.path.dirname(program):  # a path is read from the profile's own folder
        program = str(path.parent.resolve() / program)
    return replace(
        base,
        name=path.stem,
        classes=frozenset(profile.classes or base.classes),
        program=program or base.program,
        options={**base.options, **profile.options},
        time_option=profile.time_option or base.time_option,
    )


def _search_path() -> str:
    """PATH, then this environment, then where `idaes get-extensions` puts its binaries."""
    windows = os.name == "nt"
    default = Path(os.environ.get("LOCALAPPDATA", ""), "idaes") if windows else "~/.idaes"
    idaes = Path(os.environ.get("IDAES_DATA", default)).expanduser() / "bin"
    own = [Path(sys.prefix, folder) for folder in ("bin", "Scripts", "Library/bin")]
    return os.pathsep.join(map(str, [os.environ.get("PATH", ""), *own, idaes]))


@cache
def _has_module(name: str) -> bool:
    return find_spec(name) is not None


def _pyomo_finds(interface: str) -> bool:
    import pyomo.environ as pyo
    from pyomo.common.log import LoggingIntercept

    with PROCESS_LOCK, LoggingIntercept(module="pyomo"):
        return bool(pyo.SolverFactory(interface).available(exception_flag=False))
