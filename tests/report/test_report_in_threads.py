"""A report neither changes nor depends on settings that the whole process shares."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dritr_models import RobustALearner, cross_evaluate
from dritr_models.report.html import write_report


@pytest.fixture(scope="module")
def findings():
    rng = np.random.default_rng(0)
    X, arm = pd.DataFrame({"年齢": rng.normal(size=100)}), rng.integers(2, size=100)
    y = pd.Series(arm * X["年齢"] + rng.normal(size=100), name="痛み")
    rows = {"treatment": np.array(["対照", "治療"])[arm], "propensity": 0.5}
    learner = RobustALearner("squared")
    return learner.fit(X, y, **rows), cross_evaluate(learner, X, y, **rows, folds=2)


def test_reports_in_two_threads_are_alike_and_leave_the_settings_alone(
    findings, tmp_path, monkeypatch
):
    sizes, save = [], Figure.savefig

    def watched(*arguments, **options):
        sizes.append(matplotlib.rcParams["font.size"])
        save(*arguments, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    paths = [tmp_path / "one.html", tmp_path / "two.html"]
    with matplotlib.rc_context({"font.size": 17}), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        settings = dict(matplotlib.rcParams.copy())
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda path: write_report(path, *findings), paths))
        assert dict(matplotlib.rcParams.copy()) == settings
    assert set(sizes) == {17}
    assert not [warning for warning in caught if "Glyph" in str(warning.message)]
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_dark_theme_leaves_the_plots_readable_on_the_white_page(findings, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    with matplotlib.style.context("dark_background"):
        write_report(tmp_path / "report.html", *findings)
    axes = [figure.axes[0] for figure in figures]
    assert {ax.get_facecolor() for ax in axes} == {(1, 1, 1, 1)}
    labels = [label for ax in axes for label in (ax.xaxis.label, *ax.get_xticklabels())]
    assert {label.get_color() for label in labels} == {"black"}
