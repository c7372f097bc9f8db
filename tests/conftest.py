import os

import pandas as pd
import pytest
from click.testing import CliRunner

from dritr_models import load_opt
from dritr_models.cli import main


@pytest.fixture
def dritr(tmp_path, monkeypatch):
    """Run the command line in an empty folder, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def opt():
    return load_opt()


@pytest.fixture
def opt_file(tmp_path, opt):
    path = tmp_path / "opt.csv"
    opt.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def actg175_file():
    path = os.environ.get("DRITR_ACTG175")
    if not path:
        pytest.skip("set DRITR_ACTG175 to the path of actg175.csv")
    return os.path.abspath(path)


@pytest.fixture
def actg175(actg175_file):
    return pd.read_csv(actg175_file)
