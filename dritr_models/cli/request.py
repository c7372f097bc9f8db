"""From the options of a fit to an estimator and the arguments of its `fit`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dritr_models
from dritr_models.cli.by_arm import read_by_arm, read_rewards, split_names
from dritr_models.cli.edits import read_edits, split_arm
from dritr_models.cli.options import METHODS
from dritr_models.cli.outcome import coded
from dritr_models.cli.reading import reading
from dritr_models.cli.sets import SET_FLAGS, read_set
from dritr_models.cli.tree_edits import TREE_EDITS, read_tree_edits
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LINEAR_ONLY = (
    "terms",
    "bounds",
    "sign",
    "fix",
    "constraint",
    "shrink",
    "at_most",
    "points",
    "step",
)
_ONLY_FOR = {
    **dict.fromkeys(("c", "k", "risk", *SET_FLAGS), ("dr", "tree")),
    **dict.fromkeys(TREE_EDITS, ("tree",)),
    **dict.fromkeys(_LINEAR_ONLY, tuple(name for name in METHODS if name != "tree")),
    "tau": ("pinball", "marginal"),
    "delta": ("huber", "auto"),
    "epsilon": ("epsilon",),
}


@dataclass(frozen=True, eq=False)
class Request:
    """An estimator, with the arguments of its `fit`."""

    estimator: Any
    X: "pd.DataFrame"
    y: "pd.Series | None"
    arguments: dict[str, Any]


def read_request(data: Path, options: dict[str, Any]) -> Request:
    """Turn the options of `fit_options` into a request on the file `data`."""
    from dritr_models.core.sets import Groups
    from dritr_models.data.follow_up import refuse_follow_up
    from dritr_models.data.missing_codes import read_missing_codes
    from dritr_models.data.tables import get_column
    from dritr_models.files.reading import read_table

    options = dict(options)
    _check_required(options)
    for name, methods in _ONLY_FOR.items():
        if is_given(options[name]) and options["method"] not in methods:
            raise _does_not_apply(name, options["method"])
    event, status = options.pop("event"), options.pop("status")
    options["higher_is_better"] = _is_higher_better(options, None if status else event)
    table, outcome = read_table(data, reading()), options.pop("outcome")
    X = _read_covariates(table, options)
    y = None if outcome is None else get_column(table, outcome, "Outcome")
    arguments = _read_row_inputs(table, options)
    if status:
        arguments["status"] = get_column(table, status, "Status")
    named = [y, arguments.get("treatment"), arguments.get("status")]
    arms = list(
        options["arms"] or arguments.get("rewards") or arguments["treatment"].dropna().unique()
    )
    options["ambiguity"] = parts = tuple(read_set(options, table, X.columns.tolist()))
    categories = X.select_dtypes("category").columns.tolist()
    X, gaps = _with_rate_gaps(X, table, options.pop("rate_gap"), arms)
    X = X.assign(**{x.column: table[x.column] for x in parts if isinstance(x, Groups) and x.blind})
    edits = read_edits(options, arms) + read_tree_edits(options, categories) + gaps
    used = [*X.columns, *(column.name for column in named if column is not None)]
    codes = read_missing_codes(group_codes(options["missing_codes"]), used)
    options["missing_codes"] = codes or None
    if status:
        arguments["status"] = coded(arguments["status"], event, codes)
    elif y is not None:
        y = coded(y, event, codes)
        if status is None and options["horizon"] is None:  # a horizon asks for the status itself
            refuse_follow_up(table, y, used)
    estimator = _make_estimator(options, edits)
    if "rewards" in arguments and "rewards" not in signature(estimator.fit).parameters:
        raise InputError("This --method learns from outcomes, so it takes no --rewards.")
    return Request(estimator, X, y, arguments)


def is_given(value: object) -> bool:
    return value is not None and value != ()


def _does_not_apply(name: str, method: str) -> InputError:
    flag = "term" if name == "terms" else name.replace("_", "-")
    return InputError(f"--{flag} does not apply to --method {method}.")


def _check_required(options: dict[str, Any]) -> None:
    absent = [name for name in ("outcome", "treatment") if options[name] is None]
    if absent and not (options["rewards"] and len(absent) == 2):
        raise click.UsageError(f"Missing option '--{absent[0]}'.")
    if options["arm"] and options["arms"]:
        raise InputError("Name the arms with --arm or with --arms, not both.")


def _read_covariates(table: "pd.DataFrame", options: dict[str, Any]) -> "pd.DataFrame":
    """The named covariates, and any column of costs. `options` gets the cost and the budget."""
    import pandas as pd

    from dritr_models.data.tables import get_column

    names, categorical = (split_names(options.pop(key)) for key in ("covariates", "categorical"))
    if not names:
        raise InputError(
            "Name the covariates with --covariates A,B,C. There is no default, because a trial "
            "file holds columns measured after treatment, and no check can tell which they are. "
            f"The columns are {listing(table.columns, 60)}."
        )
    X = pd.concat([get_column(table, name, "Covariate") for name in names], axis=1)
    for name in categorical:
        column = get_column(X, name, "Categorical covariate")
        X[column.name] = pd.Categorical(column, sorted(column.dropna().unique(), key=_natural))

    def by_name(cost: Any) -> Any:
        if isinstance(cost, dict):
            return {arm: by_name(part) for arm, part in cost.items()}
        if isinstance(cost, pd.Series):
            X[cost.name] = cost
            return cost.name
        return cost

    options["cost"] = by_name(read_by_arm("--cost", options["cost"], table))
    options["budget"] = read_by_arm("--budget", options["budget"])
    return X


def _read_row_inputs(table: "pd.DataFrame", options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit` after the outcome. `options` gets the arms."""
    from dritr_models.data.tables import get_column

    arms, arguments = options.pop("arm") or options["arms"], dict[str, Any]()
    if (name := options.pop("treatment")) is not None:
        arguments["treatment"] = _whole_numbers(get_column(table, name, "Treatment"))
    arguments["propensity"] = read_by_arm("--propensity", options.pop("propensity"), table)
    if texts := options.pop("rewards"):
        arguments["rewards"] = read_rewards(texts, table, arms)
    for option, argument in (("weights", "sample_weight"), ("clusters", "clusters")):
        if (name := options.pop(option)) is not None:
            arguments[argument] = (
                "" if (option, name) == ("clusters", "") else get_column(table, name)
            )
    options["arms"] = arms
    return arguments


def _with_rate_gaps(
    X: "pd.DataFrame", table: "pd.DataFrame", given: Sequence[tuple[str, float]], arms: list[Any]
) -> tuple["pd.DataFrame", list[Any]]:
    """A rule is blind to a column of groups that is not among the covariates."""
    from dritr_models.data.tables import get_column
    from dritr_models.formulations.capacity import RateGap

    groups, gaps = {}, []
    for text, limit in given:
        name, arm = split_arm(text, arms)
        column = get_column(table, name)
        gaps.append(RateGap(str(column.name), limit, blind=column.name not in X, arm=arm))
        if column.name not in X:
            groups[str(column.name)] = column
    return X.assign(**groups), gaps


def group_codes(pairs: tuple[tuple[str, str], ...]) -> dict[str, list[str]]:
    """The values of `--missing-code`, as `missing_codes` takes them."""
    return {name: [x for other, x in pairs if other == name and x] for name, _ in pairs}


def _is_higher_better(options: dict[str, Any], event: str | None) -> bool:
    lower, higher = options.pop("lower_is_better"), options["higher_is_better"]
    if lower and higher:
        raise InputError("Give --lower-is-better or --higher-is-better, not both.")
    if event is not None and not (lower or higher):
        raise InputError(
            f"Is the event {event!r} bad or good? Add --lower-is-better if the rule should make it "
            "rarer, or --higher-is-better if it should make it more common."
        )
    return not lower


def _whole_numbers(arms: "pd.Series") -> "pd.Series":
    """Arms written 0 and 1 as numbers, so that the saved rule recommends numbers in Python too."""
    labels = map(str, arms.dropna().unique())
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,8}", label) for label in labels)
    return arms.astype("string[pyarrow]").astype("Int64") if whole else arms


def _natural(value: object) -> tuple[int, str]:
    return len(str(value)), str(value)


def _make_estimator(options: dict[str, Any], edits: list[Any]) -> Any:
    method = options.pop("method")
    class_name, fixed = METHODS[method]
    estimator = getattr(dritr_models, class_name)(**fixed, edits=edits)
    for name, value in options.items():
        if not is_given(value):
            continue
        if name not in estimator.get_params():
            raise _does_not_apply(name, method)
        listed = name in ("contrast", "baseline_columns")
        estimator.set_params(**{name: split_names(value) if listed else value})
    return estimator
