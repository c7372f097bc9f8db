"""The findings as one self-contained HTML page, with no script and nothing to fetch."""

import base64
import io
import warnings
from itertools import groupby
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

import dritr_models
from dritr_models.data.documents import FilePath, write_text
from dritr_models.inference.diagnostics import Stability
from dritr_models.inference.evaluation import Evaluation
from dritr_models.inference.verdict import arm_names
from dritr_models.report import evidence_sections, path_plot, plots, rule_sections
from dritr_models.report.blocks import Plot, Section
from dritr_models.report.findings import Findings

_SECTIONS = (
    evidence_sections.verdict,
    rule_sections.the_rule,
    rule_sections.calibration,
    evidence_sections.values,
    evidence_sections.worst_case,
    evidence_sections.budget,
    rule_sections.who_it_treats,
    evidence_sections.diagnostics,
    rule_sections.the_data,
    rule_sections.how_it_was_solved,
)
_STYLE = {"font.size": 10, "legend.fontsize": 9, "axes.edgecolor": "#8a94a0", "svg.hashsalt": "0"}


def write_report(
    path: FilePath,
    subject: Any,
    evaluation: Evaluation | None = None,
    *,
    stability: Stability | None = None,
    title: str | None = None,
) -> None:
    """Write the report on a fitted estimator, pipeline or search, or on an evaluated `Rule`."""
    write_text(path, render_html(Findings.of(subject, evaluation, stability=stability), title))


def render_html(findings: Findings, title: str | None = None, preface: str = "") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dritr_models", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": _picture, "runs": _runs}
    first, second = arm_names(findings.rule.arms)
    sections = (make(findings, True) for make in _SECTIONS)
    return environment.get_template("report.html").render(
        title=title or f"Who should get {second} rather than {first}?",
        preface=preface,
        findings=findings,
        sections=[section for section in sections if section.blocks],
        version=dritr_models.__version__,
    )


def _runs(section: Section) -> list[tuple[str, list[Any]]]:
    """Neighbouring blocks of one kind, so that plots can stand side by side."""
    return [(kind.__name__, list(run)) for kind, run in groupby(section.blocks, type)]


def _picture(plot: Plot) -> str:
    """The plot as a data address. Inside an image, no label can be taken for markup."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell the label out
        figure = Figure((4.3, plot.height), layout="constrained")
        draw = getattr(plots, plot.name, None) or getattr(path_plot, plot.name)
        draw(*plot.arguments, **plot.options or {}, ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
