"""`dritr predict`. It needs neither Pyomo nor scikit-learn."""

import sys
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dritr_models.cli.paths import INPUT, OUTPUT, check_outputs
from dritr_models.cli.reading import file_options, reading

if TYPE_CHECKING:
    from dritr_models.core.arrays import Index
    from dritr_models.rules.rule import Rule


@click.command()
@click.argument("rule_file", metavar="RULE", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--out", type=OUTPUT, help="Write .csv, .tsv or .parquet, not to standard output.")
@file_options
def predict(rule_file: Path, data: Path, out: Path | None) -> None:
    """Add each patient's scores and recommendation to DATA, as CSV."""
    import numpy as np
    import pandas as pd

    from dritr_models.files.reading import read_file
    from dritr_models.files.writing import write_csv, write_table
    from dritr_models.rules.rule import load_rule

    check_outputs([out], [rule_file, data])
    rule, file = load_rule(rule_file), read_file(data, reading())
    scores = rule.scores(file.table)
    given, arms = scores.argmax(axis=1), pd.Series(rule.labels(np.arange(len(rule.arms))))
    columns = {f"score[{arm}]": x for arm, x in zip(rule.arms, scores.T, strict=True)}
    if len(rule.arms) == 2:
        columns = {"score": scores[:, 1]}
    columns["recommendation"] = arms.convert_dtypes().array[given]
    added = zip(_free_names(list(columns), file.cells.columns), columns.values(), strict=True)
    result = file.cells.assign(**dict(added))
    if out:
        write_table(result, out, file.separator, file.decimal)
    else:
        write_csv(result, sys.stdout.buffer, file.separator, file.decimal)
        sys.stdout.buffer.flush()  # so that a full disk is known before the summary
    click.echo(_summary(rule, given), err=True)


def _summary(rule: "Rule", given: "Index") -> str:
    import numpy as np

    from dritr_models.data.by_arm import read_caps

    counts, total = np.bincount(given, minlength=len(rule.arms)), len(given)
    parts = [
        f"{arm} for {count:,} of {total:,} patients ({count / total:.1%})"
        for arm, count in zip(rule.arms, counts, strict=True)
    ]
    summary = f"Recommended {', '.join(parts[1:] if len(parts) == 2 else parts)}."
    for cap in read_caps(rule.settings.get("budget"), rule.arms):
        if counts[cap.arms].sum() / total > cap.limit:
            capped = " or ".join(str(rule.arms[j]) for j in np.flatnonzero(cap.arms))
            whose = "" if cap.arms[1:].all() else f" for {capped}"
            summary += (
                f" That is over the budget of {cap.limit:.1%}{whose}, which was set on other "
                "patients."
            )
    return f"{summary} {rule.direction}" if "event" in rule.sources else summary


def _free_names(wanted: list[str], columns: Iterable[str]) -> list[str]:
    """Names for the new columns that replace none of the user's."""
    taken = {name.strip().casefold() for name in columns}
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    choices = ([name + suffix for name in wanted] for suffix in suffixes)
    names = next(x for x in choices if taken.isdisjoint(map(str.casefold, x)))
    if names != wanted:
        click.echo(
            f"Note: DATA has such a column, so the new ones are {', '.join(names)}.", err=True
        )
    return names
