"""Where output goes: full disks, closed pipes, code pages and read-only files."""

import io
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from dritr_models import DritrWarning, InputError, load_rule
from dritr_models.cli import main, solvers

RULE = Path(__file__).parents[1] / "fixtures" / "rule-v1.json"
FIT = ["--outcome", "V5.PD.avg", "--treatment", "Group", "--method", "squared"]


def run(arguments, stdout, rows=1):
    patients = b"age,site,seen\n" + b"50,north,1970-01-01\n" * rows
    command = [sys.executable, "-m", "dritr_models", *map(str, arguments)]
    return subprocess.run(command, input=patients, stdout=stdout, stderr=subprocess.PIPE)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["predict", RULE, "/dev/stdin"]])
def test_a_full_disk_is_a_short_message(arguments):
    with open("/dev/full", "wb") as full:
        result = run(arguments, full)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith(b"Error: Cannot write the output: No space left")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = run(["predict", RULE, "/dev/stdin"], writer, rows=5000)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize("command", ["fit", "fit --json", "export", "predict"])
def test_redirected_output_under_a_windows_code_page(command, dritr, opt, monkeypatch):
    opt.assign(site=opt.Clinic + " ≥ 2×").to_csv("t.csv", index=False)
    options = ["t.csv", *FIT, "--covariates", "Age,site"]
    if command == "predict":
        dritr("fit", *options, "--no-verdict", "--out", "r.json")
        options = ["r.json", "t.csv"]
    elif command != "export":
        options.append("--no-verdict")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    main([*command.split(), *options], standalone_mode=False)
    printed = sys.stdout.buffer.getvalue().decode()
    assert "≥ 2×" in printed and "\r\r" not in printed


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "bad.csv", *FIT, "--out"],
        ["fit", "bad.csv", *FIT, "--report"],
        ["export", "bad.csv", *FIT, "--out"],
        ["predict", RULE, "bad.csv", "--out"],
        ["evaluate", RULE, "bad.csv", "--report"],
        ["solve", "bad.csv", "--out"],
        ["demo", "--save-data"],
    ],
)
def test_a_read_only_file_is_refused_before_any_work(arguments, dritr):
    Path("bad.csv").touch()
    (kept := Path("kept.json")).write_text("kept")
    kept.chmod(0o444)
    result = dritr(*arguments, kept, code=1)
    assert "read-only" in result.stderr and not result.stdout
    assert kept.read_text() == "kept"


def test_save_refuses_a_read_only_file(tmp_path):
    (kept := tmp_path / "kept.json").write_text("kept")
    kept.chmod(0o444)
    (link := tmp_path / "link.json").symlink_to(kept)
    for path in (kept, link):
        with pytest.raises(InputError, match="read-only"):
            load_rule(RULE).save(path)
    assert kept.read_text() == "kept"


def test_only_the_packages_own_warnings_are_notes(dritr, monkeypatch):
    def warn(**_):
        warnings.warn("theirs", FutureWarning, stacklevel=1)
        warnings.warn("ours", DritrWarning, stacklevel=1)

    monkeypatch.setattr(solvers.solvers, "callback", warn)
    with pytest.warns(FutureWarning, match="theirs"):
        assert dritr("solvers").stderr == "Note: ours\n"
