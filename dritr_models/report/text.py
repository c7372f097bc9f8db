"""A fitted rule in plain text: the rule, who it treats, and how it was solved."""

import textwrap

import numpy as np
import pandas as pd

from dritr_models.core.solution import Solution
from dritr_models.data.rules import Rule
from dritr_models.data.trial import Trial


def paragraph(text: str) -> str:
    return textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="  ")


def section(title: str, body: str) -> str:
    return f"{title}\n{'-' * len(title)}\n{body}\n"


def table(frame: pd.DataFrame) -> str:
    return textwrap.indent(frame.to_string(float_format="{:.4g}".format, na_rep="-"), "  ")


def rule_section(rule: Rule) -> str:
    outcome = rule.sources.get("y")
    better = f" {'Higher' if rule.higher_is_better else 'Lower'} {outcome} is better."
    lines = [textwrap.indent(repr(rule), "  "), "", paragraph(f"It aims for {rule.aim}.{better}")]
    lines += [paragraph(f"Edits: {'; '.join(rule.edits)}.")] * bool(rule.edits)
    return section("The rule", "\n".join(lines))


def recommended(rule: Rule, trial: Trial) -> np.ndarray:
    """Whether the rule recommends the second arm for each row of the trial."""
    encoding = trial.encoding
    coef = rule.coef.reindex(list(encoding.names), fill_value=0.0).to_numpy()
    theta = np.append(rule.intercept + coef @ encoding.center, coef * encoding.spread)
    return trial.features @ theta > 0


def treated_section(rule: Rule, trial: Trial) -> str:
    treats, encoding = recommended(rule, trial), trial.encoding
    share = np.average(treats, weights=trial.weights)
    headline = f"{rule.arms[1]} for {treats.sum():,} of {len(trial):,} patients ({share:.0%})."
    if treats.all() or not treats.any():
        return section("Who it treats", paragraph(f"{headline} It gives everyone the same arm."))
    count = encoding.plain_count
    means = {
        str(arm): encoding.center[:count]
        + encoding.spread[:count] * np.average(trial.plain_features, 0, trial.weights * group)
        for arm, group in ((rule.arms[1], treats), (rule.arms[0], ~treats))
    }
    frame = pd.DataFrame(means, index=list(encoding.names[:count]))
    lead = paragraph(f"{headline} Covariate means, by recommendation:")
    return section("Who it treats", f"{lead}\n\n{table(frame)}")


def solution_section(rule: Rule, solution: Solution) -> str:
    settings = ", ".join(
        f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in rule.settings.items()
        if value is not None and (name != "cost" or value)
    )
    steps = f"{solution.iterations} iteration{'s' * (solution.iterations != 1)}"
    lines = [
        f"{rule.method}: {settings}.",
        f"{solution.solver} solved the {solution.form} model ({solution.model_class}): "
        f"{solution.status}, objective {solution.objective:.6g}, {steps}, {solution.seconds:.2f} s.",
    ]
    if solution.explicit_rows < solution.rows:
        lines.append(
            f"{solution.explicit_rows:,} of {solution.rows:,} rows were written out. The others "
            "were folded, and checked against the answer."
        )
    if solution.form == "exact" and solution.bound is not None:
        lines.append(f"No rule can be below {solution.bound:.6g}, a gap of {solution.gap:.3g}.")
    lines += [solution.message] * bool(solution.message)
    return section("How it was solved", "\n".join(map(paragraph, lines)))
