"""The findings as one self-contained HTML page, with no script and nothing to fetch."""

import base64
import io
import re
from itertools import groupby
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text

import dritr_models
from dritr_models.evaluation.diagnostics import Stability
from dritr_models.evaluation.result import Evaluation
from dritr_models.evaluation.verdict import arm_names, in_words
from dritr_models.files.documents import FilePath, write_text
from dritr_models.report import (
    evidence_sections,
    path_plot,
    plots,
    rule_sections,
    solving_sections,
    tree_plot,
)
from dritr_models.report.blocks import Plot, Section
from dritr_models.report.findings import Findings

_SECTIONS = (
    evidence_sections.verdict,
    rule_sections.the_rule,
    rule_sections.leaves,
    rule_sections.calibration,
    evidence_sections.values,
    evidence_sections.worst_case,
    evidence_sections.budget,
    solving_sections.prices,
    rule_sections.who_it_treats,
    evidence_sections.diagnostics,
    rule_sections.the_data,
    solving_sections.how_it_was_solved,
)
_FONT, _EDGE = "DejaVu Sans", "#8a94a0"
_SVG_ID = re.compile(rb'(?<=["#])[hmp][0-9a-f]{10}(?=[")])')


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
    first, *others = arm_names(findings.rule.arms)
    question = f"Who should get {others[0]} rather than {first}?"
    if len(others) > 1:
        question = f"Who should get which of {in_words([first, *others])}?"
    sections = (make(findings, True) for make in _SECTIONS)
    return environment.get_template("report.html").render(
        title=title or question,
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
    figure = Figure((plot.width, plot.height), layout="constrained")
    draw = (vars(plots) | vars(path_plot) | vars(tree_plot))[plot.name]
    _restyle(draw(*plot.arguments, **plot.options or {}, ax=figure.subplots()))
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", facecolor="white", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(_numbered(svg.getvalue())).decode()


def _restyle(ax: Axes) -> None:
    """Suit the page under any theme of the user's. Matplotlib's settings are shared by all threads,
    so the style goes on each artist."""
    ax.set_facecolor("white")
    ax.grid(False)
    ax.spines[:].set_color(_EDGE)
    ax.tick_params(color="black", labelcolor="black", labelsize=10, labelfontfamily=_FONT)
    names = [label.get_text() for label in ax.get_yticklabels()]
    if names != list(map(_drawable, names)):
        ax.set_yticks(ax.get_yticks(), list(map(_drawable, names)), parse_math=False)
    legend = ax.get_legend()
    for text in ax.findobj(Text):
        size: Any = 9 if legend and text in legend.get_texts() else 10
        if not ax.axison:  # a diagram is laid out for its own size of text
            size = text.get_fontsize()
        text.set(text=_drawable(text.get_text()), family=_FONT, size=size, color="black")
        text.set_usetex(False)


def _drawable(text: str) -> str:
    """A box for each letter that the font lacks. The tables spell the label out."""
    font = get_font(findfont(FontProperties(family=[_FONT])))
    return "".join(x if x == "\n" or font.get_char_index(ord(x)) else "□" for x in text)


def _numbered(svg: bytes) -> bytes:
    """Replace matplotlib's random ids, so that the same findings give the same file."""
    numbers: dict[bytes, int] = {}
    return _SVG_ID.sub(lambda found: b"id%d" % numbers.setdefault(found[0], len(numbers)), svg)
