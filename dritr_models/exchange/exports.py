"""Writing a model for another tool: MPS, LP, NL, GAMS, an instance, or a readable statement."""

import os
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.opt import WriterFactory

from dritr_models.algorithms.box import fit_box
from dritr_models.backends.cones import write_cones
from dritr_models.backends.external import NL_OPTIONS
from dritr_models.backends.matrix import read_model
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError
from dritr_models.exchange.instances import Instance, warn_of_patient_rows
from dritr_models.exchange.statement import describe
from dritr_models.files.documents import FilePath, replacing, write_text
from dritr_models.files.writing import write_table
from dritr_models.formulations.expressions import label_of
from dritr_models.formulations.rule_block import named_arms, rule_sizes, rule_variables


@dataclass(frozen=True)
class _Format:
    writer: str
    comment: str | None
    """What begins a comment line. NL has none, but names the model in its first line."""
    is_nonlinear: bool


_FORMATS = {
    ".mps": _Format("mps", "*", False),
    ".lp": _Format("lp", "\\", False),
    ".nl": _Format("nl", None, True),
    ".gms": _Format("gams", "*", True),
}
SUFFIXES = (*_FORMATS, ".json", ".txt")


def export(model: pyo.ConcreteModel, path: FilePath) -> pd.DataFrame | None:
    """Write `model` in the format that the suffix of `path` names.

    For a solver's format, the table from the file's labels to the model's names is returned, and
    written beside it as ``<path>.labels.csv``. An instance (.json) is solved for its reference.
    """
    if not isinstance(model, pyo.ConcreteModel):
        raise InputError(f"export needs a model from build_model; got {type(model).__name__}.")
    target, *beside = files_of(path)
    fit_box(model)
    if beside:
        return _write_for_solver(model, target, beside[0])
    if target.suffix.lower() == ".json":
        Instance.from_model(model).with_reference().save(target)
    else:
        write_text(target, describe(model) + "\n")
    return None


def files_of(path: FilePath) -> list[Path]:
    """The files that exporting to `path` writes."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"export needs the path of a file to write; got {path!r}.")
    target = Path(path)
    if target.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {target}. End it in {listing(SUFFIXES)}.")
    labels = target.with_name(f"{target.name}.labels.csv")
    return [target, labels] if target.suffix.lower() in _FORMATS else [target]


def _write_for_solver(model: pyo.ConcreteModel, target: Path, labels: Path) -> pd.DataFrame:
    model, chosen = _with_every_coefficient(model), _FORMATS[target.suffix.lower()]
    model_class = read_model(model).model_class
    if model_class.endswith("NLP") and not chosen.is_nonlinear:
        raise InputError(
            f"The {model.name} model is of class {model_class}, which a {target.suffix} file "
            "cannot hold. Export it as .nl or .gms."
        )
    model, labeler = _with_balanced_ties(_in_plain_terms(model, chosen)), _Labeler()
    options: dict[str, Any] = dict(NL_OPTIONS) if chosen.writer == "nl" else {"labeler": labeler}
    remark = ""
    if chosen.writer == "mps":  # GLPK cannot read OBJSENSE, and without it all readers minimise
        options["skip_objective_sense"] = True
        if _objective_of(model).sense == pyo.maximize:
            model, remark = model.clone(), " The objective is negated, to be minimised."
            _objective_of(model).set_value(-_objective_of(model).expr)
            _objective_of(model).sense = pyo.minimize
    with replacing(target) as scratch:
        symbols = WriterFactory(chosen.writer)(model, str(scratch), lambda _: True, options)[1]
        parts = symbols.bySymbol
        if chosen.comment:
            form, text = _safe(model.name), scratch.read_text(encoding="utf-8")
            heading = f"dritr-models: the {form} model ({model_class}). It holds patient rows."
            scratch.write_text(f"{chosen.comment} {heading}{remark}\n{text}", encoding="utf-8")
            parts = labeler.find_in(text)
        table = _label_table(model, parts)
        write_table(table, labels)
    warn_of_patient_rows(target, len(getattr(model, "rows", ())))
    return table


def _objective_of(model: pyo.ConcreteModel) -> Any:
    return next(model.component_data_objects(pyo.Objective, active=True))


def _in_plain_terms(model: pyo.ConcreteModel, chosen: _Format) -> pyo.ConcreteModel:
    """An SOS constraint is left to its binaries, and a cone takes the form that readers know."""
    has_sets = pyo.SOSConstraint in model.collect_ctypes(active=True)
    if not has_sets and (chosen.is_nonlinear or not read_model(model).cones):
        return model
    copy = model.clone()
    form = read_model(copy)
    for ordered_set in list(copy.component_objects(pyo.SOSConstraint)):
        ordered_set.deactivate()
    if not chosen.is_nonlinear:
        scaled = [
            v / size for v, size in zip(form.variables, form.column_scale.tolist(), strict=True)
        ]
        write_cones(copy, form.cones.values(), scaled, smooth=False)
        for row in form.nonlinear_constraints:
            if id(row) in form.cones:
                row.deactivate()
    return copy


def _with_every_coefficient(model: pyo.ConcreteModel) -> pyo.ConcreteModel:
    """The writers leave a fixed variable out, so a fixed coefficient gets equal bounds instead."""
    if not hasattr(model, "origin") or not any(v.fixed for v in rule_variables(model)):
        return model
    read_model(model)  # it refuses a variable that is fixed without a value
    copy = model.clone()
    for variable in filter(lambda v: v.fixed, rule_variables(copy)):
        value, (low, high) = variable.value, variable.bounds
        variable.unfix()
        variable.setlb(value if low is None else max(low, value))
        variable.setub(value if high is None else min(high, value))
    return copy


def _with_balanced_ties(model: pyo.ConcreteModel) -> pyo.ConcreteModel:
    """Readers drop a number below 1e-9, so the tie of a covariate in extreme units is rescaled."""
    if not hasattr(model, "origin"):
        return model
    ratios = 1 / np.array(rule_sizes(model.origin.space))
    extreme = np.flatnonzero(abs(np.log10(ratios)) > 6).tolist()
    copy = model.clone() if extreme else model
    for j in extreme:
        copy.tie[j].set_value((float(ratios[j] ** -0.5) * copy.tie[j].body, 0.0))
    return copy


class _Labeler:
    """Short ASCII labels. The number keeps them apart, from each other and from reserved words."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: list[Any] = []

    def __call__(self, part: Any) -> str:
        number = self._numbers.setdefault(id(part), len(self._parts))
        if number == len(self._parts):
            self._parts.append(part)
        return f"{'x' if part.is_variable_type() else 'r'}{number}_{_safe(label_of(part))}"

    def find_in(self, text: str) -> dict[str, Any]:
        """The labels as a writer left them: it marks a constraint's sense, and splits a range."""
        found = set(re.findall(r"\b((?:[cr]_[elu]_)?[xr](\d+)_\w*)", text))
        ordered = sorted((int(n), label) for label, n in found if int(n) < len(self._parts))
        return {label: self._parts[number] for number, label in ordered}


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:40].strip("_")


def _label_table(model: pyo.ConcreteModel, parts: dict[str, Any]) -> pd.DataFrame:
    places, arms = {}, ()
    if hasattr(model, "origin"):
        arms = model.origin.space.arms
        keys = product(arms[named_arms(model.origin.space)], ("intercept", *model.features))
        places = {id(v): key[::-1] for v, key in zip(rule_variables(model), keys, strict=True)}
    rows = [
        (label, part.ctype.__name__.lower(), label_of(part), *places.get(id(part), ("", "")))
        for label, part in parts.items()
        if part.model() is model
    ]
    table = pd.DataFrame(rows, columns=["label", "kind", "name", "coefficient", "arm"])
    return table if len(arms) > 2 else table.drop(columns="arm")
