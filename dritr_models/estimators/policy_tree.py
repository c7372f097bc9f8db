"""The best tree of a few questions (Zhou, Athey and Wager 2023), also under a shift or a budget."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from dritr_models.algorithms.engine import Engine
from dritr_models.data.trial import Trial
from dritr_models.estimators.base import RuleEstimator
from dritr_models.estimators.dr_itr import DRITR
from dritr_models.methods.trees.options import TreeOptions, TreeResult


@dataclass(repr=False, eq=False)
class PolicyTree(RuleEstimator):
    """The best tree that asks at most `depth` questions, with `min_leaf` rows in each leaf.

    "auto" chooses either on held-out rows. The rest is as in DRITR, but `c` comes to 1, not 1.2.
    """

    depth: int | str = "auto"
    min_leaf: int | str = "auto"
    c: float | str = "auto"
    k: float = 2.0
    effect_model: Any = None
    _: KW_ONLY
    ambiguity: Any = ()
    risk: str = "value"
    _is_linear: ClassVar[bool] = False
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"effect": True, "rewards": True}
    fit = DRITR.fit

    def build_model(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """The full Pyomo model for the arguments of `fit`, with the edits applied."""
        task = self._task(self.read(X, y, **arguments), self._engine())
        return task.write_for_user(self._rule(task.trial, task.blank, task.result))

    @property
    def _group_columns(self) -> dict[str, bool]:
        return TreeOptions.of(self).with_groups(super()._group_columns)

    def _task(self, trial: Trial, engine: Engine) -> Any:
        from dritr_models.methods.trees.task import prepare_tree  # it loads numba

        return prepare_tree(trial, TreeOptions.of(self), engine)

    def _solve(self, trial: Trial, engine: Engine) -> Any:
        return self._task(trial, engine).solve(engine)

    def _keep(self, result: TreeResult) -> None:
        result.keep_in(self)
