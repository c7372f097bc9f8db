"""The manual's code and the examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import matplotlib
import pytest

import dritr_models
from dritr_models.cli import main

matplotlib.use("Agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    assert len(namespace) > 2


def test_the_tutorials_commands_run(dritr):
    text = "".join(blocks(ROOT / "docs" / "tutorial.md", "sh")).replace("\\\n", " ")
    commands = [shlex.split(line, comments=True) for line in text.splitlines()]
    assert len([dritr(*words[1:]) for words in commands if words[:1] == ["dritr"]]) > 3


def test_the_survival_tutorials_commands_run(dritr):
    page = ROOT / "docs" / "survival-tutorial.md"
    exec(blocks(page, "python")[0], {})
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    outputs = [dritr(*shlex.split(line)[1:]).output for line in text.splitlines()]
    assert "The rule gives everyone Lev+5FU." in outputs[0]
    assert "percentage points" in outputs[1]


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_examples_run(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_complete():
    api, commands = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "commands.md")
    )
    assert [name for name in dritr_models.__all__ if f"`{name}" not in api] == []
    for name in main.list_commands(None):
        options = [p.opts[0] for p in main.get_command(None, name).params if p.opts[0][0] == "-"]
        assert [x for x in (f"dritr {name}", *options) if x not in commands] == []
