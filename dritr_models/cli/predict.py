"""`dritr predict`. It needs neither Pyomo nor scikit-learn."""

from pathlib import Path

import click

from dritr_models.cli.output import INPUT, OUTPUT, check_outputs


@click.command()
@click.argument("rule_file", metavar="RULE", type=INPUT)
@click.argument("data", type=INPUT)
@click.option("--out", type=OUTPUT, help="Write here, and not to standard output.")
def predict(rule_file: Path, data: Path, out: Path | None) -> None:
    """Add each patient's score and recommendation to DATA, as CSV."""
    from dritr_models.data.documents import write_text
    from dritr_models.data.files import read_table
    from dritr_models.data.rules import load_rule

    check_outputs([out], [rule_file, data])
    rule, table = load_rule(rule_file), read_table(data)
    score = rule.decision_function(table)
    text = table.assign(score=score, recommendation=rule.recommend(score)).to_csv(index=False)
    if out:
        write_text(out, text)
    else:
        click.echo(text, nl=False)
