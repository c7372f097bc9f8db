"""Skipping a test whose solver is missing, or failing it where every solver must be there."""

import os
from pathlib import Path

import pytest

from dritr_models.backends.catalogue import KNOWN

ROOT = Path(__file__).parents[1]
INSTANCES = ROOT / "instances"


def need(solver):
    if KNOWN[solver].is_installed:
        return
    if os.environ.get("DRITR_REQUIRE_SOLVERS") == "1":
        pytest.fail(f"{solver} is not installed, and DRITR_REQUIRE_SOLVERS=1")
    pytest.skip(f"{solver} is not installed")
