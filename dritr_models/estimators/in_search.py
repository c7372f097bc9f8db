"""How an estimator knows that scikit-learn is about to fit it on a fold."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags


class FoldAware(BaseEstimator):
    """Cross-validation clones an estimator, reads its tags to learn how to cut X, and then fits it.

    A user's own clone, and the copy that a search refits on all rows, go straight to `fit`.
    Whatever displays or copies an estimator goes on to read its parameters, which a fold does not.
    """

    _is_clone = False
    _is_on_fold = False

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        return twin

    def __sklearn_tags__(self) -> Tags:
        self._expect_fold(self._is_clone)
        return super().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        self._expect_fold(False)
        return "rule_" in vars(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        self._expect_fold(False)
        return super().get_params(deep)

    def _expect_fold(self, is_next: bool) -> None:
        if self._is_clone and "rule_" not in vars(self):
            self._is_on_fold = is_next
