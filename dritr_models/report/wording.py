"""Names and sizes that the tables and the plots share."""

from dritr_models.core.space import Arms
from dritr_models.data.arms import find_arm
from dritr_models.evaluation.verdict import arm_names
from dritr_models.rules.rule import Rule

_TREE_WIDTH, _LINE_HEIGHT = 7.5, 0.19


def tree_size(rule: Rule) -> tuple[float, float]:
    """The width and height, in inches, of a figure with room for the tree and its effects."""
    return _TREE_WIDTH, max(len(rule.tree.leaves) * (len(rule.arms) + 2) * _LINE_HEIGHT, 1.0)


def advantage_name(arms: Arms) -> str:
    return f"Advantage over the {'opposite rule' if len(arms) == 2 else 'runner-up'}"


def budget_names(arms: Arms, arm: object) -> tuple[str, str]:
    """What those within a budget get, and what the others get. See `Evaluation.budget_curve`."""
    names = arm_names(arms)
    named = names.pop(0 if arm is None else find_arm(arm, arms, "arm"))
    other = names[0] if len(names) == 1 else "the best other arm"
    return (other, named) if arm is None else (named, other)
