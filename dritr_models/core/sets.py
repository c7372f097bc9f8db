"""The kinds of ambiguity set that a user declares.

A new kind is a record here that narrows `Populations`, and a place in `SetRecord`.
"""

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, get_args

import numpy as np

from dritr_models.core.arrays import Array, Index
from dritr_models.core.checks import check_flag, check_number
from dritr_models.core.errors import InputError
from dritr_models.core.names import find_name
from dritr_models.core.populations import MeanLimit, Populations


@dataclass(frozen=True, eq=False)
class Baseline:
    """What a set may know of some patients."""

    rows: Index
    """Each one's position in the user's table."""
    weights: Array
    x: Mapping[str, Array]
    """The features by name, in original units."""
    groups: Mapping[str, Index]
    labels: Any = None
    """The whole table's index, if it has one."""

    def take(self, index: Index, weights: Array) -> "Baseline":
        return Baseline(
            self.rows[index],
            weights,
            {name: values[index] for name, values in self.x.items()},
            {name: codes[index] for name, codes in self.groups.items()},
            self.labels,
        )


@dataclass(frozen=True)
class Groups:
    """Any mixture of the groups in `column`, such as a trial's sites.

    The rule may use that column only if `blind` is False.
    """

    column: str
    blind: bool = True
    needs_ball: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise InputError(f"Groups takes the name of one column; got {self.column!r}.")
        object.__setattr__(self, "column", str(self.column))
        object.__setattr__(self, "blind", check_flag("blind", self.blind))

    def __str__(self) -> str:
        return f"any mixture of the groups in {self.column!r}"

    def narrow(self, populations: Populations, baseline: Baseline) -> Populations:
        if populations.groups is not None:
            raise InputError(
                "An ambiguity set takes one Groups. To mix the combinations of two columns, name a "
                "column that joins them."
            )
        if self.column not in baseline.groups:
            raise InputError(f"Groups needs the column {self.column!r}, which these rows lack.")
        codes = baseline.groups[self.column]
        if missing := int((codes < 0).sum()):
            raise InputError(
                f"Groups needs every patient's group, but {self.column!r} is missing in "
                f"{missing:,} row(s). Fill it in, or leave those rows out."
            )
        return replace(populations, groups=codes)


@dataclass(frozen=True)
class Means:
    """Populations with known means: for each name, a number or a range ``(low, high)``.

    None leaves a side open. The mean of a category's level, such as "sex[F]", is its share.
    """

    limits: Mapping[str, Any]
    needs_ball: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not hasattr(self.limits, "items") or not len(self.limits):
            raise InputError(
                f"Means takes a mapping like {{'age': (60, 70)}}; got {self.limits!r}."
            )
        limits = {str(name): _read_range(name, value) for name, value in self.limits.items()}
        object.__setattr__(self, "limits", limits)

    def __str__(self) -> str:
        return ", ".join(f"mean {name} {_in_words(*ends)}" for name, ends in self.limits.items())

    def narrow(self, populations: Populations, baseline: Baseline) -> Populations:
        means = list(populations.means)
        for given, (low, high) in self.limits.items():
            name = find_name(given, tuple(baseline.x), "The covariate in Means")
            ends = (-math.inf if low is None else low, math.inf if high is None else high)
            means.append(MeanLimit(f"mean {name}", baseline.x[name], *ends))
        return replace(populations, means=tuple(means))


@dataclass(frozen=True)
class KL:
    """Populations within a Kullback-Leibler divergence of `radius` from the trial's.

    Moving one normal covariate by m standard deviations takes ``m**2 / 2``.
    """

    radius: float
    needs_ball: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", check_number("KL's radius", self.radius, above=0))

    def __str__(self) -> str:
        return f"a KL divergence of at most {self.radius:g}"

    def narrow(self, populations: Populations, baseline: Baseline) -> Populations:
        return replace(populations, divergence=min(populations.divergence, self.radius))


SetRecord = Groups | Means | KL
Part = SetRecord | Callable[[Any], object]
"""A record, or a function that adds constraints to the worst-case model."""
_KINDS = {kind.__name__: kind for kind in get_args(SetRecord)}


def as_parts(ambiguity: Any) -> tuple[Part, ...]:
    """The parts of a set, from a list, from one part, or from the text that `spell` writes."""
    if isinstance(ambiguity, str):
        return _parse(ambiguity)
    is_list = isinstance(ambiguity, Iterable) and not isinstance(ambiguity, Mapping)
    parts = tuple(ambiguity) if is_list else () if ambiguity is None else (ambiguity,)
    for part in parts:
        if isinstance(part, type) or not (isinstance(part, SetRecord) or callable(part)):
            raise InputError(
                "ambiguity takes a list of Groups(...), Means(...), KL(...) and functions of the "
                f"worst-case model; got {part!r}."
            )
    return parts


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def spell(parts: Iterable[Part]) -> str:
    """The parts as a rule's file holds them. Of a function, only the name is kept."""
    return ", ".join(repr(x) if isinstance(x, SetRecord) else repr(name_of(x)) for x in parts)


def _parse(text: str) -> tuple[Part, ...]:
    """Only the records' names and literal values are read. Nothing in the text is run."""
    parts = []
    try:
        listed: Any = ast.parse(f"[{text}]", mode="eval").body
        for call in listed.elts:
            if isinstance(call, ast.Constant) and isinstance(call.value, str):
                raise InputError(
                    f"The ambiguity set was written by the function {call.value}, which a file "
                    "cannot hold. Give that function as ambiguity=[...]."
                )
            named = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
            parts.append(_KINDS[call.func.id](*map(ast.literal_eval, call.args), **named))
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(
            f"Cannot read the ambiguity set {text!r}. Write it like Groups('site'), KL(0.1) or "
            "Means({'age': (60, 70)})."
        ) from error
    return tuple(parts)


def _read_range(name: object, value: Any) -> tuple[float | None, float | None]:
    ends = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(ends) != 2:
        raise InputError(f"The mean of {name!r} must be a number or (low, high); got {value!r}.")
    low, high = (
        None if end is None or end == open_end else check_number(f"The mean of {name!r}", end)
        for end, open_end in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if (low is None and high is None) or (low is not None and high is not None and low > high):
        raise InputError(f"The mean of {name!r} needs a limit, the lower first; got {value!r}.")
    return low, high


def _in_words(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"at most {high:g}" if low is None else f"at least {low:g}"
    return f"{low:g}" if low == high else f"from {low:g} to {high:g}"
