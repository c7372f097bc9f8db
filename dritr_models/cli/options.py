"""The options that describe a fit, shared by `dritr fit` and `dritr export`."""

from collections.abc import Callable
from typing import Any

import click

from dritr_models.cli.reading import file_options
from dritr_models.cli.sets import or_auto, set_options
from dritr_models.cli.solver_options import solver_option, verbose_option

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "dr": ("DRITR", {}),
    "standard": ("DRITR", {"c": 1.0}),
    "tree": ("PolicyTree", {}),
    "huber": ("RobustALearner", {"loss": "huber"}),
    "pinball": ("RobustALearner", {"loss": "pinball"}),
    "epsilon": ("RobustALearner", {"loss": "epsilon"}),
    "squared": ("RobustALearner", {"loss": "squared"}),
    "auto": ("RobustALearner", {"loss": "auto"}),
    "marginal": ("MarginalQuantileITR", {}),
    "rwl": ("ResidualWeightedITR", {}),
    "qlearn": ("PenalizedQLearner", {}),
}
MEASURES = click.Choice(["rmst", "survival"], case_sensitive=False)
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
    _option("--outcome", metavar="COLUMN", help="The outcome. Required without --rewards."),
    _option("--event", metavar="LABEL",
            help="Of the two labels of the outcome, or of --status, the one that counts as 1."),
    _option("--status", metavar="COLUMN",
            help="1 where the outcome is an event's time, 0 if censored; '' if none is censored."),
    _option("--horizon", type=float, metavar="TIME", help="With --status: compare up to then."),
    _option("--measure", type=MEASURES,
            help="Event-free time up to the horizon, or the chance of no event by then.  [rmst]"),
    _option("--treatment", metavar="COLUMN", help="The arm that each patient got."),
    _option("--covariates", metavar="A,B,C", help="Columns measured before treatment. Required."),
    _option("--categorical", metavar="A,B", help="Covariates whose numbers stand for categories."),
    _option("--arm", multiple=True, metavar="LABEL",
            help="An arm to compare; repeat it, the control first.  [every label]"),
    _option("--arms", nargs=2, metavar="CONTROL TREATED", help="Short for two --arm options."),
    _option("--propensity", multiple=True, metavar="[ARM=]P|COLUMN",
            help="The known chance of each ARM, or of TREATED alone.  [estimated]"),
    _option("--rewards", multiple=True, metavar="ARM=COLUMN|A,B,C",
            help="Your own estimate of what each arm gives; larger is better."),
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
]  # fmt: skip
_METHOD_OPTIONS: list[Any] = [
    _option("--method", type=click.Choice(list(METHODS), case_sensitive=False), default="dr",
            show_default=True),
    set_options,
    _option("--risk", type=click.Choice(["value", "regret"], case_sensitive=False),
            help="dr, tree: what counts as worst in a population.  [value]"),
    _option("--depth", callback=or_auto(click.INT), metavar="N|auto",
            help="tree: the most questions that a patient is asked.  [auto]"),
    _option("--min-leaf", callback=or_auto(click.INT), metavar="N|auto",
            help="tree: the fewest patients in a leaf.  [auto]"),
    _option("--alpha", type=float, help="The penalty on slopes.  [cross-validated]"),
    _option("--algorithm", type=click.Choice(["bsum", "joint", "exact"]), help="[bsum]"),
    _option("--tau", type=float, help="The outcome's quantile to improve.  [0.5]"),
    _option("--delta", type=float, help="huber: the threshold, in outcome units.  [automatic]"),
    _option("--epsilon", type=float, help="epsilon: the dead zone, in outcome units."),
    _option("--contrast", metavar="A,B", help="A-learning: the covariates the rule may use."),
    _option("--baseline-columns", metavar="A,B", help="A-learning: the baseline's covariates."),
    _option("--baseline", type=click.Choice(["linear", "flexible"]), help="A-learning.  [linear]"),
    _option("--term", "terms", multiple=True, metavar="TERM",
            help="Add 'a*b', 'a>=1', 'cut(a)' or 'spline(a)'."),
    _option("--cost", multiple=True, metavar="[ARM=]PRICE|COLUMN",
            help="The price of ARM, or of any arm but the first, in outcome units."),
    _option("--budget", multiple=True, metavar="[ARM=]SHARE",
            help="The largest share, 0 to 1, to get ARM, or any arm but the first."),
    _option("--solver", metavar="NAME|PROFILE", help="See: dritr solvers.  [auto]"),
    solver_option,
    verbose_option,
    _option("--time-limit", type=float, metavar="SECONDS", help="Return the best rule by then."),
    _option("--condense/--no-condense", default=None, help="Fold rows far from a kink.  [on]"),
    _option("--seed", "random_state", type=int, help="Seeds the folds.  [0]"),
]  # fmt: skip
_EDIT_OPTIONS = [
    _option("--bounds", multiple=True, type=(str, float, float), metavar="NAME LOW HIGH",
            help="Bound a coefficient; -inf or inf leaves a side open. In any edit, "
                 "NAME@ARM keeps it to one arm."),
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
    _option("--at-most", multiple=True, metavar="M", help="Use at most M covariates."),
    _option("--points", multiple=True, metavar="LIMIT",
            help="A scorecard of whole points up to LIMIT."),
    _option("--step", multiple=True, type=(str, float), metavar="NAME STEP",
            help="With --points: one point's worth per unit of NAME. Once any is given, the "
                 "others are 1.  [chosen]"),
    _option("--forbid-split", multiple=True, metavar="NAME", help="tree: never ask about NAME."),
    _option("--require-split", multiple=True, metavar="QUESTION[@NODE]",
            help="tree: the first question, such as 'age', 'age<=65' or 'site=a,b'."),
    _option("--max-leaves", type=int, metavar="N", help="tree: have at most N leaves."),
    _option("--fix-arm", multiple=True, type=(str, str), metavar="ARM GROUP",
            help="tree: give ARM to a group, such as 'age>=80 and site=a,b'."),
]  # fmt: skip


def fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add every option that `read_request` understands."""
    command = file_options(command)
    for option in reversed(_DATA_OPTIONS + _METHOD_OPTIONS + _EDIT_OPTIONS):
        command = option(command)
    return command
