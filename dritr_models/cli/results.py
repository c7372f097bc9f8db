"""What `fit`, `demo` and `evaluate` share: their output options, and showing their findings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dritr_models.cli.output import echo_json, json_option
from dritr_models.cli.paths import OUTPUT

if TYPE_CHECKING:
    from dritr_models.report.findings import Findings

report_option = click.option("--report", type=OUTPUT, help="Write a self-contained HTML report.")


@dataclass(frozen=True)
class Outputs:
    """What the user wants to see and keep."""

    as_json: bool
    report: Path | None
    out: Path | None = None
    verdict: bool = True
    resamples: int = 0
    jobs: int = 1


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of `Outputs`."""
    options = [
        click.option("--out", type=OUTPUT, help="Save the rule here, as JSON."),
        report_option,
        click.option("--verdict/--no-verdict", default=True,
                     help="Judge the rule by refitting it on 5 folds.  [on]"),
        click.option("--resamples", type=click.IntRange(0), default=30, metavar="N",
                     help="Refits for the report's stability check; 0 skips it.  [30]"),
        click.option("--jobs", type=click.IntRange(1), default=1, metavar="N",
                     help="Worker processes for the refits.  [1]"),
        json_option,
    ]  # fmt: skip
    for option in reversed(options):
        command = option(command)
    return command


def show(findings: "Findings", outputs: Outputs, preface: str = "") -> None:
    """Print the findings. Files are written only once everything has been worked out."""
    from dritr_models.files.documents import write_text
    from dritr_models.report.text import render_text

    printed = findings.as_dict() if outputs.as_json else render_text(findings)
    if outputs.report:
        from dritr_models.report.html import render_html

        write_text(outputs.report, render_html(findings, preface=preface))
    if outputs.out:
        findings.rule.save(outputs.out)
    (echo_json if outputs.as_json else click.echo)(printed)
    if outputs.report:
        click.echo(f"\nWrote the report to {outputs.report}.", err=True)
    if out := outputs.out:
        click.echo(f"\nSaved the rule to {out}. Apply it with: dritr predict {out} DATA", err=True)
