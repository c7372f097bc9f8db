"""Everything known of one rule, gathered once for the terminal, for JSON and for the report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from dritr_models.core.ambiguity import Ambiguity
from dritr_models.core.arrays import Array
from dritr_models.core.errors import DritrError, InputError
from dritr_models.data.trial import Trial
from dritr_models.evaluation.curves import ambiguity_of, radii_around
from dritr_models.evaluation.diagnostics import Stability
from dritr_models.evaluation.leaves import leaf_effects
from dritr_models.evaluation.procedure import final_estimator
from dritr_models.evaluation.result import Evaluation
from dritr_models.evaluation.verdict import Verdict
from dritr_models.rules.linear import Linear
from dritr_models.rules.rule import Rule
from dritr_models.rules.tree import Tree

_PIPED = "The rule applies to the columns as its pipeline transforms them."


@dataclass(frozen=True, eq=False)
class Findings:
    """A rule, the patients that it is shown on, and the evidence."""

    rule: Rule
    trial: Trial
    scores: Array
    """The rule's scores for each row of `trial`, a column for each arm."""
    estimator: Any = None
    """The estimator that was fitted on `trial`; None for a saved rule on fresh rows."""
    evaluation: Evaluation | None = None
    stability: Stability | None = None
    in_target: Evaluation | None = None
    """The rule on a target's outcomes, where calibration did not use them."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, subject: Any, evaluation: Evaluation | None = None, **more: Any) -> Self:
        """For a fitted estimator, or for a `Rule` with its evaluation on fresh rows."""
        if not isinstance(evaluation, Evaluation | None):
            raise InputError(
                "A report needs the whole result of evaluate or cross_evaluate; got "
                f"{type(evaluation).__name__}."
            )
        if not isinstance(more.get("stability"), Stability | None):
            raise InputError("stability must be the result of an evaluation's stability().")
        is_piped = isinstance(getattr(subject, "best_estimator_", subject), Pipeline)
        subject = final_estimator(subject)
        rule, notes = getattr(subject, "rule_", subject), more.pop("notes", ())
        is_fresh = evaluation is not None and not evaluation.held.is_cross_fitted
        if not isinstance(rule, Rule) or (rule is subject and not is_fresh):
            raise InputError(
                "A report needs a fitted estimator, or a Rule with the result of evaluate; got "
                f"{type(subject).__name__}. Call fit first."
            )
        if evaluation is not None and (differing := _differences(subject, rule, evaluation)):
            raise InputError(
                f"This evaluation is not of this rule: they differ in {', '.join(differing)}. "
                "Evaluate the rule, or cross-evaluate its estimator on the rows of its fit."
            )
        notes = (*notes, _PIPED) if is_piped else notes
        if evaluation is not None and is_fresh:
            trial, scores, estimator = evaluation.held.trial, evaluation.held.rule_scores[0], None
        else:
            trial, estimator, notes = subject.trial_, subject, (*subject.notes_, *notes)
            scores = rule.policy.encoded_scores(trial.encoding, trial.features)
        notes = tuple(dict.fromkeys((*notes, *(evaluation.notes if evaluation else ()))))
        return cls(rule, trial, scores, estimator, evaluation, notes=notes, **more)

    @property
    def ambiguity(self) -> Ambiguity:
        return ambiguity_of(self.rule.settings)

    @property
    def calibration(self) -> Any:
        return getattr(self.estimator, "calibration_", None)

    @property
    def solution(self) -> Any:
        return self.estimator.solution_ if self.estimator is not None else self.rule.solution

    @cached_property
    def coefficients(self) -> Any:
        """The estimator's own summary of its coefficients, if it has one."""
        return self.estimator.summary() if hasattr(self.estimator, "summary") else None

    @cached_property
    def leaf_effects(self) -> pd.DataFrame | None:
        """A tree's held-out effects. The leaves of a pipeline's tree are in other columns."""
        evaluation = self.evaluation
        if evaluation is None or evaluation.is_transformed or evaluation.in_sample:
            return None
        return leaf_effects(evaluation, self.rule) if isinstance(self.rule.policy, Tree) else None

    @property
    def leaf_sizes(self) -> list[int | None]:
        """Each leaf's count of rows; None where a pipeline has changed their columns."""
        tree, trial = self.rule.tree, self.trial
        if (
            self.estimator is None
            and self.evaluation is not None
            and self.evaluation.is_transformed
        ):
            return [None] * len(tree.leaves)
        places = tree.encoded_leaves(trial.encoding, trial.features)
        return np.bincount(places, minlength=len(tree.leaves)).tolist()

    @property
    def has_ranking(self) -> bool:
        """Whether the scores put patients in order, as a curve against the budget needs."""
        return isinstance(self.rule.policy, Linear)

    @property
    def shares_in_table(self) -> tuple[int, Array]:
        """The count of patients in the table, unusable rows included, and each arm's share."""
        scores, weights, table = self.scores, self.trial.weights, self.trial.table
        if table is not None and self.estimator is not None:
            encoding, weights = self.trial.encoding, table.weights
            scores = self.rule.policy.encoded_scores(encoding, table.features(encoding))
        totals = np.bincount(scores.argmax(axis=1), weights, len(self.rule.arms))
        return len(scores), totals / totals.sum()

    def as_dict(self) -> dict[str, Any]:
        """The findings as plain values, for JSON."""
        rule, calibration, shares = self.rule, self.calibration, self.shares_in_table[1]
        result = {
            "method": rule.method,
            "arms": rule.arms,
            "aim": rule.aim,
            "outcome": rule.sources.get("y"),
            "status": rule.sources.get("status"),
            "event": rule.sources.get("event"),
            "higher_is_better": rule.higher_is_better,
            "missing_codes": rule.missing_codes,
            **policy_record(rule),
            "settings": rule.settings,
            "rows": len(self.trial),
            "treated": (self.scores.argmax(axis=1) > 0).sum(),
            "share_treated": shares[1:].sum(),
            "shares": dict(zip(rule.arms, shares, strict=True)),
            "solution": self.solution.as_dict() if self.solution else {},
            "notes": self.notes,
        }
        if isinstance(rule.policy, Tree):
            result["leaves"] = self._leaves()
        if self.evaluation is not None:
            result["evaluation"] = self._evidence(self.evaluation)
        if self.in_target is not None:
            result["evaluation_in_target"] = self._evidence(self.in_target)
        if self.coefficients is not None:
            result["coefficients"] = self.coefficients.table.to_dict("index")
        if calibration is not None:
            result["calibration"] = {
                "winner": calibration.winner,
                "account": str(calibration),
                "candidates": calibration.table.to_dict("index"),
            }
        return result

    def _leaves(self) -> list[dict[Any, Any]]:
        leaves = self.rule.leaves.assign(rows=self.leaf_sizes).to_dict("records")
        if (effects := self.leaf_effects) is not None:
            for place, leaf in enumerate(leaves):
                leaf["effects"] = effects.loc[place].to_dict("index")
        return leaves

    def _worst_case(self, evaluation: Evaluation) -> dict[str, Any]:
        if not evaluation.settings.get("ambiguity"):
            curve = evaluation.worst_case(radii_around(self.ambiguity.c), self.ambiguity.k)
            return {"worst_case": _records(curve)}
        try:
            return {
                "worst_case": _records(evaluation.worst_case()),
                "ambiguity": set_in_words(evaluation),
            }
        except DritrError as error:
            return {"worst_case": None, "no_worst_case": str(error)}

    def _evidence(self, evaluation: Evaluation) -> dict[str, Any]:
        evidence = {
            "method": "cross-fitted" if evaluation.held.is_cross_fitted else "fresh data",
            "verdict": _verdict(evaluation.verdict),
            "level": evaluation.held.sampling.level,
            "table": evaluation.table.to_dict("index"),
            "share_treated": evaluation.share_treated,
            "shares": evaluation.shares.to_dict(),
            "random_share": evaluation.random_share,
            **self._worst_case(evaluation),
        }
        if self.has_ranking:
            evidence["budget_curve"] = _records(evaluation.budget_curve())
            if isinstance(budgets := evaluation.settings.get("budget"), dict):
                curves = {arm: _records(evaluation.budget_curve(arm=arm)) for arm in budgets}
                evidence["budget_curves"] = curves
        if evaluation.quantiles is not None and evaluation.quantile_verdict is not None:
            evidence["quantile_verdict"] = _verdict(evaluation.quantile_verdict)
            evidence["quantiles"] = evaluation.quantiles.to_dict("index")
        if evaluation.events is not None:
            evidence["events"] = _records(evaluation.events.table)
        if (times := evaluation.held.trial.follow_up) is not None:
            evidence |= {"horizon": times.horizon, "measure": times.measure}
            evidence["survival"] = _records(evaluation.survival())
        return evidence


def policy_record(rule: Rule) -> dict[str, Any]:
    """A linear rule's `intercept` and `coef`, by arm from three arms; else the saved `policy`."""
    if not isinstance(rule.policy, Linear):
        return {"policy": rule.policy.to_record().model_dump()}
    intercept = rule.intercept if len(rule.arms) == 2 else rule.intercept.to_dict()
    record = {"intercept": intercept, "coef": rule.coef.to_dict()}
    if (card := card_of(rule)) is not None:
        record["card"] = _records(card.rename_axis("name"))
    return record


def card_of(rule: Rule) -> pd.DataFrame | None:
    return rule.policy.card(rule.arms) if isinstance(rule.policy, Linear) else None


def set_in_words(evaluation: Evaluation) -> str:
    """The evaluation's declared set, in words that follow "the worst population"."""
    return evaluation.own_set.declared.aim.partition("the worst population ")[2]


def _differences(subject: Any, rule: Rule, evaluation: Evaluation) -> list[str]:
    """What shows that `evaluation` judged something other than `rule`."""
    judged = evaluation.held.trial
    same = {
        "direction": judged.higher_is_better == rule.higher_is_better,
        "arms": (evaluation.rule or judged).arms == rule.arms,
        "cost": evaluation.settings.get("cost") == rule.settings.get("cost"),
        "budget": evaluation.settings.get("budget") == rule.settings.get("budget"),
    }
    if (fixed := evaluation.rule) is not None:
        same["coefficients" if isinstance(rule.policy, Linear) else "policy"] = (
            fixed.policy == rule.policy
        )
    elif (procedure := evaluation.procedure) is not None:
        same["rows"] = np.array_equal(np.sort(judged.recorded), np.sort(subject.trial_.recorded))
        for name in ("horizon", "measure"):
            same[name] = getattr(judged.follow_up, name, None) == rule.settings.get(name)
        if procedure.table is None:  # a search may choose another method
            same["method"] = type(procedure.estimator).__name__ == rule.method
    return [name for name, agrees in same.items() if not agrees]


def _verdict(verdict: Verdict) -> dict[str, Any]:
    return {"gain_shown": verdict.gain_shown, "text": str(verdict)}


def _records(curve: pd.DataFrame) -> list[dict[str, Any]]:
    return curve.reset_index().to_dict("records")
