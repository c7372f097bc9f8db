"""How an estimator knows that scikit-learn is about to fit it on a fold."""

from typing import Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags


class FoldAware(BaseEstimator):
    """Cross-validation clones an estimator, reads its tags to learn how to cut X, and then fits it.

    A user's own clone, and the copy that a search refits on all rows, go straight to `fit`.
    """

    _is_clone = False
    _is_on_fold = False

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._is_clone = True
        return twin

    def __sklearn_tags__(self) -> Tags:
        if self._is_clone and "rule_" not in vars(self):
            self._is_on_fold = True
        return super().__sklearn_tags__()
