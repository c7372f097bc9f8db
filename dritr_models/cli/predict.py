"""`dritr predict`. It needs neither Pyomo nor scikit-learn."""

import sys
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

import click

from dritr_models.cli.paths import INPUT, OUTPUT, check_outputs
from dritr_models.cli.reading import file_options, reading


@click.command()
@click.argument("rule_file", metavar="RULE", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--out", type=OUTPUT, help="Write .csv, .tsv or .parquet, not to standard output.")
@file_options
def predict(rule_file: Path, data: Path, out: Path | None) -> None:
    """Add each patient's score and recommendation to DATA, as CSV."""
    import numpy as np
    import pandas as pd

    from dritr_models.files.reading import read_file
    from dritr_models.files.writing import write_csv, write_table
    from dritr_models.rules.rule import load_rule

    check_outputs([out], [rule_file, data])
    rule, file = load_rule(rule_file), read_file(data, reading())
    score = rule.decision_function(file.table)
    treats = score > 0
    arms = pd.Series(rule.labels(np.arange(2))).convert_dtypes()
    added = zip(_free_names(file.cells.columns), (score, arms.array[1 * treats]), strict=True)
    result = file.cells.assign(**dict(added))
    if out:
        write_table(result, out, file.separator, file.decimal)
    else:
        write_csv(result, sys.stdout.buffer, file.separator, file.decimal)
        sys.stdout.buffer.flush()  # so that a full disk is known before the summary
    summary = (
        f"{rule.arms[1]} for {treats.sum():,} of {len(treats):,} patients ({treats.mean():.1%})."
    )
    budget = rule.settings.get("budget")
    if isinstance(budget, float) and treats.mean() > budget:
        summary += f" That is over the budget of {budget:.1%}, which was set on other patients."
    if "event" in rule.sources:
        summary += f" {rule.direction}"
    click.echo(f"Recommended {summary}", err=True)


def _free_names(columns: Iterable[str]) -> list[str]:
    """Names for the two new columns that replace none of the user's."""
    taken = {name.strip().casefold() for name in columns}
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    pairs = ([f"score{suffix}", f"recommendation{suffix}"] for suffix in suffixes)
    names = next(pair for pair in pairs if taken.isdisjoint(pair))
    if names[0] != "score":
        click.echo(
            f"Note: DATA has such a column, so the new ones are {', '.join(names)}.", err=True
        )
    return names
