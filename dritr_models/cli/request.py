"""The options that describe a fit, shared by `dritr fit` and `dritr export`."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dritr_models
from dritr_models.cli.reading import file_options, reading
from dritr_models.core.checks import listing
from dritr_models.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "dr": ("DRITR", {}),
    "standard": ("DRITR", {"c": 1.0}),
    "huber": ("RobustALearner", {"loss": "huber"}),
    "pinball": ("RobustALearner", {"loss": "pinball"}),
    "epsilon": ("RobustALearner", {"loss": "epsilon"}),
    "squared": ("RobustALearner", {"loss": "squared"}),
    "auto": ("RobustALearner", {"loss": "auto"}),
    "marginal": ("MarginalQuantileITR", {}),
    "rwl": ("ResidualWeightedITR", {}),
    "qlearn": ("PenalizedQLearner", {}),
}
_ONLY_FOR = {
    "c": ("dr",),
    "k": ("dr",),
    "tau": ("pinball", "marginal"),
    "delta": ("huber", "auto"),
    "epsilon": ("epsilon",),
}
_option = click.option

missing_code_option = _option(
    "--missing-code",
    "missing_codes",
    multiple=True,
    type=(str, str),
    metavar="COLUMN VALUE",
    help="VALUE means 'not known'. COLUMN '*' is every column; VALUE '' says that all are real.",
)
_DATA_OPTIONS = [
    _option("--outcome", required=True, metavar="COLUMN", help="The outcome."),
    _option(
        "--event", metavar="LABEL", help="Of an outcome's two labels, the one that counts as 1."
    ),
    _option("--status", metavar="''", help="'' says that no time in the outcome is censored."),
    _option("--treatment", required=True, metavar="COLUMN", help="The arm that each patient got."),
    _option("--covariates", metavar="A,B,C", help="Columns measured before treatment. Required."),
    _option("--categorical", metavar="A,B", help="Covariates whose numbers stand for categories."),
    _option("--arms", nargs=2, metavar="CONTROL TREATED", help="The two arms to compare."),
    _option(
        "--propensity", metavar="P|COLUMN", help="The known chance of TREATED, else estimated."
    ),
    _option("--weights", metavar="COLUMN", help="Sampling weights."),
    _option("--clusters", metavar="COLUMN", help="Rows that are not independent; '' for none."),
    missing_code_option,
    _option(
        "--missing-outcome",
        type=click.Choice(["drop", "weight"]),
        help="Drop rows with no outcome, or also weight the rest to stand for them.  [drop]",
    ),
    _option("--lower-is-better", is_flag=True, help="A smaller outcome is the better one."),
    _option("--higher-is-better", is_flag=True, help="A larger one is.  [unless there is --event]"),
]
_METHOD_OPTIONS = [
    _option("--method", type=click.Choice(list(METHODS), case_sensitive=False), default="dr",
            show_default=True),
    _option("--c", type=float, help="dr: the size of population shift to withstand.  [1.2]"),
    _option("--k", type=float, help="dr: the norm that measures the shift, or inf.  [2]"),
    _option("--alpha", type=float, help="The penalty on slopes.  [cross-validated]"),
    _option("--algorithm", type=click.Choice(["bsum", "joint", "exact"]), help="[bsum]"),
    _option("--tau", type=float, help="The outcome's quantile to improve.  [0.5]"),
    _option("--delta", type=float, help="huber: the threshold, in outcome units.  [automatic]"),
    _option("--epsilon", type=float, help="epsilon: the dead zone, in outcome units."),
    _option("--contrast", metavar="A,B", help="A-learning: the covariates the rule may use."),
    _option("--baseline-columns", metavar="A,B", help="A-learning: the baseline's covariates."),
    _option("--baseline", type=click.Choice(["linear", "flexible"]), help="A-learning.  [linear]"),
    _option("--term", "terms", multiple=True, metavar="TERM", help="Add 'a*b' or 'spline(a)'."),
    _option("--cost", type=float, help="The price of treating, in outcome units."),
    _option("--budget", type=float, metavar="SHARE", help="Treat at most this share, 0 to 1."),
    _option("--solver", metavar="NAME|PROFILE", help="See: dritr solvers.  [auto]"),
    _option("--time-limit", type=float, metavar="SECONDS", help="Return the best rule by then."),
    _option("--condense/--no-condense", default=None, help="Fold rows far from a kink.  [on]"),
    _option("--seed", "random_state", type=int, help="Seeds the folds.  [0]"),
]  # fmt: skip
_EDIT_OPTIONS = [
    _option("--bounds", multiple=True, type=(str, float, float), metavar="NAME LOW HIGH",
            help="Bound a coefficient; -inf or inf leaves a side open."),
    _option("--sign", multiple=True, type=(str, click.Choice(["+", "-"])), metavar="NAME +|-",
            help="Fix a coefficient's sign."),
    _option("--fix", multiple=True, type=(str, float), metavar="NAME VALUE",
            help="Fix a coefficient."),
    _option("--constraint", multiple=True, metavar="TEXT",
            help="A linear constraint, such as 'age - 2 * weight <= 0.1'."),
    _option("--shrink", multiple=True, type=(str, float), metavar="NAME WEIGHT",
            help="Add WEIGHT * coefficient^2 to the penalty."),
    _option("--rate-gap", multiple=True, type=(str, float), metavar="COLUMN LIMIT",
            help="Keep the shares treated in COLUMN's groups within LIMIT of each other."),
    _option("--at-most", type=int, metavar="M", help="Use at most M covariates."),
    _option("--points", type=int, metavar="LIMIT", help="A scorecard of whole points up to LIMIT."),
    _option("--step", multiple=True, type=(str, float), metavar="NAME STEP",
            help="With --points: one point's worth per unit of NAME.  [1]"),
]  # fmt: skip


def fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add every option that `read_request` understands."""
    command = file_options(command)
    for option in reversed(_DATA_OPTIONS + _METHOD_OPTIONS + _EDIT_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True, eq=False)
class Request:
    """An estimator, with the arguments of its `fit`."""

    estimator: Any
    X: "pd.DataFrame"
    y: "pd.Series"
    arguments: dict[str, Any]


def read_request(data: Path, options: dict[str, Any]) -> Request:
    """Turn the options of `fit_options` into a request on the file `data`."""
    import pandas as pd

    from dritr_models.data.follow_up import refuse_follow_up
    from dritr_models.data.missing_codes import codes_of, empty_codes, read_missing_codes
    from dritr_models.data.outcomes import as_event
    from dritr_models.data.tables import get_column
    from dritr_models.files.reading import read_table
    from dritr_models.formulations.capacity import RateGap

    options = dict(options)
    event, status = options.pop("event"), options.pop("status")
    options["higher_is_better"] = _is_higher_better(options, event)
    if status:
        raise InputError(
            "Censored outcomes cannot be fitted, so --status takes only '', which says that no "
            f"time is censored; got {status!r}."
        )
    table = read_table(data, reading())
    names, categorical = (split_names(options.pop(key)) for key in ("covariates", "categorical"))
    if not names:
        raise InputError(
            "Name the covariates with --covariates A,B,C. There is no default, because a trial "
            "file holds columns measured after treatment, and no check can tell which they are. "
            f"The columns are {listing(table.columns, 60)}."
        )
    X = pd.concat([get_column(table, name, "Covariate") for name in names], axis=1)
    groups = [(get_column(table, name), limit) for name, limit in options.pop("rate_gap")]
    gaps = [RateGap(str(c.name), limit, blind=c.name not in X) for c, limit in groups]
    X = X.assign(**{str(column.name): column for column, _ in groups})
    for name in categorical:
        column = get_column(X, name, "Categorical covariate")
        X[column.name] = pd.Categorical(column, sorted(column.dropna().unique(), key=_natural))
    y = get_column(table, options.pop("outcome"), "Outcome")
    arm = get_column(table, options.pop("treatment"), "Treatment")
    used = [*X.columns, y.name, arm.name]
    codes = read_missing_codes(group_codes(options["missing_codes"]), used)
    options["missing_codes"] = codes or None
    y = as_event(empty_codes(y, codes_of(codes, y.name)), event)
    if status is None:
        refuse_follow_up(table, y, used)
    arguments = {
        "treatment": _whole_numbers(arm),
        "propensity": number_or_column(table, options.pop("propensity")),
    }
    for option, argument in (("weights", "sample_weight"), ("clusters", "clusters")):
        if (name := options.pop(option)) is not None:
            arguments[argument] = (
                "" if (option, name) == ("clusters", "") else get_column(table, name)
            )
    return Request(_make_estimator(options, gaps), X, y, arguments)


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


def number_or_column(table: "pd.DataFrame", text: str | None) -> "float | pd.Series | None":
    from dritr_models.data.tables import get_column

    try:
        return None if text is None else float(text)
    except ValueError:
        return get_column(table, str(text), "Propensity column")


def split_names(text: str | None) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True)) if text else []
    return [name.strip() for name in names if name.strip()]


def _whole_numbers(arms: "pd.Series") -> "pd.Series":
    """Arms written 0 and 1 as numbers, so that the saved rule recommends numbers in Python too."""
    labels = map(str, arms.dropna().unique())
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,8}", label) for label in labels)
    return arms.astype("string[pyarrow]").astype("Int64") if whole else arms


def _natural(value: object) -> tuple[int, str]:
    return len(str(value)), str(value)


def _make_estimator(options: dict[str, Any], gaps: list[Any]) -> Any:
    method, edits = options.pop("method"), _pop_edits(options) + gaps
    class_name, fixed = METHODS[method]
    estimator = getattr(dritr_models, class_name)(**fixed, edits=edits)
    for name, value in options.items():
        if value is None or value == ():
            continue
        if name not in estimator.get_params() or method not in _ONLY_FOR.get(name, METHODS):
            raise InputError(f"--{name.replace('_', '-')} does not apply to --method {method}.")
        listed = name in ("contrast", "baseline_columns")
        estimator.set_params(**{name: split_names(value) if listed else value})
    return estimator


def _pop_edits(options: dict[str, Any]) -> list[Any]:
    from dritr_models.formulations import edits

    records = {"bounds": edits.Bounds, "sign": edits.Sign, "fix": edits.Fix, "shrink": edits.Shrink}
    chosen = [record(*values) for key, record in records.items() for values in options.pop(key)]
    chosen += [edits.LinearConstraint(*_parse_constraint(x)) for x in options.pop("constraint")]
    count, points, steps = options.pop("at_most"), options.pop("points"), options.pop("step")
    if steps and points is None:
        raise InputError("--step sets the scale of a scorecard, so it needs --points.")
    chosen += [] if count is None else [edits.AtMost(count)]
    return chosen + ([] if points is None else [edits.IntegerPoints(points, dict(steps) or 1.0)])


_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"\s*([-+]?)\s*(?:({_NUMBER})\s*\*\s*)?(?:`([^`]+)`|([^-+`]*[^-+`\s]))\s*")


def _parse_constraint(text: str) -> tuple[dict[str, float], float | None, float | None]:
    match = re.fullmatch(rf"(.+?)(<=|>=|==?)\s*([-+]?{_NUMBER})\s*", text)
    terms = list(_TERM.finditer(match[1])) if match else []
    if not match or "".join(term[0] for term in terms) != match[1]:
        raise InputError(
            f"Cannot read the constraint {text!r}. Write it like 'age - 2 * weight <= 0.1', with a "
            "number on the right. Put a name that holds + or - in `backticks`."
        )
    weights: dict[str, float] = {}
    for sign, factor, quoted, plain in (term.groups() for term in terms):
        name = quoted or plain
        weights[name] = weights.get(name, 0.0) + float(sign + (factor or "1"))
    limit = float(match[3])
    return weights, None if match[2] == "<=" else limit, None if match[2] == ">=" else limit
