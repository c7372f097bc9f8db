"""The record of how a rule was solved."""

from dataclasses import asdict, astuple, dataclass, field, fields
from enum import StrEnum
from typing import Any

import pandas as pd


class Status(StrEnum):
    """What is known of an answer, in the same words for every solver."""

    OPTIMAL = "optimal"
    """A global optimum."""
    STATIONARY = "stationary"
    """A stationary point of a non-convex objective."""
    TIME_LIMIT = "time_limit"
    """The best answer found when time ran out."""
    FEASIBLE = "feasible"
    """An answer that meets every constraint, with no claim that it is optimal."""


@dataclass(frozen=True)
class Step:
    """One model that was solved on the way to a rule."""

    iteration: int
    """From 0. In BSUM, a majorant that had to be solved again with more rows keeps its number."""
    form: str
    rows: int
    """The patients written out in it."""
    solver: str
    objective: float
    """The model's own objective, over all rows."""
    seconds: float


@dataclass(frozen=True)
class Solution:
    """How a rule was solved. It holds no solver and no model, so it pickles."""

    solver: str
    status: Status
    objective: float
    """Recomputed over all rows, with the user's penalty."""
    form: str
    """"convex", "majorant", "joint" or "exact"."""
    model_class: str
    """"LP", "QP", "QCQP", "NLP", or one of them after "MI", as edited."""
    iterations: int = 1
    history: tuple[float, ...] = field(default=(), repr=False)
    """The objective after each iteration."""
    gap: float | None = None
    """The objective's distance from `bound`; None where nothing is proven."""
    bound: float | None = None
    """A proven lower bound on the objective."""
    seconds: float = 0.0
    solver_seconds: float = 0.0
    """The part of `seconds` spent inside solvers."""
    rows: int = 0
    explicit_rows: int = 0
    """The rows written out in the last model. The others were folded, and then checked."""
    message: str = ""
    log: str = field(default="", repr=False)
    """What the solver printed for the last model."""
    is_loss_edited: bool = field(default=False, repr=False, compare=False)
    shadow_prices: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    models: tuple[Step, ...] = field(default=(), repr=False, compare=False)
    gain_per_percent: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    """For each budget, what one more percent of patients would add to the mean net benefit."""

    def as_dict(self) -> dict[str, Any]:
        """The record for JSON, without the log."""
        public = {"shadow_prices": "duals", "models": "steps"}
        return {public.get(key, key): x for key, x in asdict(self).items() if key != "log"}

    @property
    def has_integers(self) -> bool:
        return self.model_class.startswith("MI")

    @property
    def duals(self) -> pd.Series:
        """The change in `objective` per unit added to a constraint's side or a variable's bound."""
        return pd.Series(self.shadow_prices, dtype=float, name="dual")

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each model that was solved on the way to the rule."""
        return pd.DataFrame(map(astuple, self.models), columns=[x.name for x in fields(Step)])
