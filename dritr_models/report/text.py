"""The findings as plain text, for the terminal."""

import textwrap
from collections.abc import Iterable

from dritr_models.core.solution import Solution
from dritr_models.report import evidence_sections, rule_sections, solving_sections
from dritr_models.report.blocks import Aside, Block, Formula, Headline, Plot, Table
from dritr_models.report.findings import Findings
from dritr_models.rules.rule import Rule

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
    solving_sections.how_it_was_solved,
)


def render_text(findings: Findings) -> str:
    parts = (make(findings, False) for make in _SECTIONS)
    return "\n".join(section(x.title, _body(x.blocks)) for x in parts if x.blocks).rstrip("\n")


def rule_section(rule: Rule) -> str:
    return section("The rule", _body(rule_sections.state_rule(rule)))


def solution_section(rule: Rule, solution: Solution) -> str:
    record = solving_sections.describe_solving(rule, solution, in_full=False)
    return section(
        "How it was solved", _body([record, *solving_sections.state_prices(rule, solution)])
    )


def section(title: str, body: str) -> str:
    return f"{title}\n{'-' * len(title)}\n{body}\n"


def paragraph(text: str) -> str:
    return _body([text])


def _body(blocks: Iterable[Block]) -> str:
    shown = (_block(block) for block in blocks if not isinstance(block, Plot))
    return textwrap.indent("\n\n".join(shown), "  ")


def _block(block: Block) -> str:
    if isinstance(block, Table):
        cells = block.cells
        widths = [max(len(str(name)), *map(len, cells[name])) + 2 for name in cells]
        return cells.to_string(col_space=widths)
    if isinstance(block, Formula):
        return block.text
    return textwrap.fill(block.text if isinstance(block, Aside | Headline) else str(block), 94)
