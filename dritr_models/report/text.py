"""The findings as plain text, for the terminal."""

import textwrap

from dritr_models.report import evidence_sections, rule_sections
from dritr_models.report.blocks import Aside, Block, Formula, Headline, Plot, Section, Table
from dritr_models.report.findings import Findings

_SECTIONS = (
    evidence_sections.verdict,
    rule_sections.the_rule,
    rule_sections.calibration,
    evidence_sections.values,
    evidence_sections.worst_case,
    evidence_sections.budget,
    rule_sections.who_it_treats,
    rule_sections.how_it_was_solved,
)


def render_text(findings: Findings) -> str:
    sections = (make(findings, False) for make in _SECTIONS)
    return "\n\n".join(_section(section) for section in sections if section.blocks)


def _section(section: Section) -> str:
    body = "\n\n".join(_block(block) for block in section.blocks if not isinstance(block, Plot))
    return f"{section.title}\n{'-' * len(section.title)}\n{textwrap.indent(body, '  ')}"


def _block(block: Block) -> str:
    if isinstance(block, Table):
        cells = block.cells
        widths = [max(len(str(name)), *map(len, cells[name])) + 2 for name in cells]
        return cells.to_string(col_space=widths)
    if isinstance(block, Formula):
        return block.text
    return textwrap.fill(block.text if isinstance(block, Aside | Headline) else str(block), 94)
