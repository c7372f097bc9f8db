import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dritr_models import DRITR, InputError, RobustALearner, cross_evaluate, load_rule
from dritr_models.evaluation import evaluation
from dritr_models.report import plots
from dritr_models.report.html import write_report

FIT = [
    *("--outcome", "V5.PD.avg", "--treatment", "Group", "--covariates", "BL.PD.avg,Age"),
    *("--arms", "control", "therapy", "--lower-is-better", "--cost", "0.3", "--propensity", "0.5"),
]
QUICK = [*FIT, "--method", "squared"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def pictures(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [base64.b64decode(x.removeprefix("data:image/svg+xml;base64,")) for x in sources]


def test_the_demo_gives_the_verdict_first_and_a_self_contained_report(dritr):
    printed = dritr("demo", "--report", "report.html", "--resamples", 2).stdout
    assert printed.index("Personalising improves") < printed.index("Recommend therapy")
    assert "mean moving by 0.60 SD" in printed
    page = Page("report.html")
    order = ["Verdict", "The rule", "What it is worth", "If the patients differ from the trial's"]
    order += ["Who it treats", "Diagnostics", "The data", "How it was solved"]
    assert [text for text in dict.fromkeys(page.texts) if text in order] == order
    assert "Left out 164 rows" in page.text
    assert "2 resamples" in page.text
    assert len(page.pictures) == 6
    links = [x for _, found in page.tags for key, x in found.items() if key in ("src", "href")]
    assert all(link.startswith("data:") for link in links)


def test_hostile_names_and_labels_stay_text(tmp_path):
    column, outcome = "<script>alert(1)</script>", '"><img src=x onerror=alert(2)> {{ 7*7 }}'
    arms, level = ("$\\broken{$ --><u>", "</title><iframe>$^$"), "<marquee>&amp;"
    rng = np.random.default_rng(0)
    X = pd.DataFrame({column: rng.normal(size=120), "site": rng.choice(["1st", level], 120)})
    treated = rng.integers(2, size=120)
    y = pd.Series(treated * X[column] + rng.normal(size=120), name=outcome)
    rows = {"treatment": np.array(arms)[treated]}
    estimator = RobustALearner(loss="squared", arms=arms).fit(X, y, **rows)
    result = cross_evaluate(estimator, X, y, **rows)
    write_report(tmp_path / "report.html", estimator, result)
    (tmp_path / "notebook.html").write_text(result._repr_html_(), encoding="utf-8")

    page, notebook = Page(tmp_path / "report.html"), Page(tmp_path / "notebook.html")
    assert all(text in page.text for text in (column, outcome, level, *arms))
    assert all(arm in notebook.text for arm in arms)
    for tag, attributes in page.tags + notebook.tags:
        assert tag not in ("script", "iframe", "marquee", "u")
        assert "onerror" not in attributes
    for picture in page.pictures:
        tags = {
            element.tag.rpartition("}")[2] for element in ElementTree.fromstring(picture).iter()
        }
        assert "path" in tags
        assert not tags & {"script", "iframe", "img", "u"}


def test_a_rule_without_evidence_says_so(tmp_path, opt):
    estimator = DRITR(alpha=0.1).fit(opt[["Age"]], effect=opt["Age"] - 25.5)
    write_report(tmp_path / "report.html", estimator)
    assert "has not been judged" in Page(tmp_path / "report.html").text
    with pytest.raises(InputError, match="fitted estimator"):
        write_report(tmp_path / "other.html", DRITR())


def test_plots_draw_the_tables(opt):
    rows = {"treatment": opt["Group"], "propensity": 0.5}
    result = cross_evaluate(RobustALearner("squared"), opt[["Age"]], opt["V5.PD.avg"], **rows)
    curves = {
        plots.plot_worst_case: result.worst_case().loc["rule"],
        plots.plot_budget: result.budget_curve().loc["gain_over_none"],
    }
    for plot, curve in curves.items():
        ax = Figure().subplots()
        assert plot(result, ax=ax) is ax
        assert any(np.array_equal(line.get_ydata(), curve["estimate"]) for line in ax.lines)


def test_a_budget_is_compared_with_random_allocation(dritr, opt_file):
    printed = " ".join(dritr("fit", opt_file, *QUICK, "--budget", 0.3).stdout.split())
    assert "The rule beats giving therapy to 30% at random" in printed
    assert "Gain against the budget" in printed


def test_the_verdict_can_be_skipped(dritr, opt_file):
    result = json.loads(dritr("fit", opt_file, *QUICK, "--no-verdict", "--json").stdout)
    assert "evaluation" not in result
    assert set(result["coefficients"]) == {"intercept", "BL.PD.avg", "Age"}


def test_a_failed_verdict_leaves_the_rule(dritr, opt_file, monkeypatch):
    def fail(*_, **__):
        raise InputError("too few rows")

    monkeypatch.setattr(evaluation, "cross_evaluate", fail)
    assert "no verdict" in dritr("fit", opt_file, *QUICK, "--out", "rule.json").stderr
    assert load_rule("rule.json").arms == ("control", "therapy")


def test_evaluate_takes_its_columns_from_the_rule(dritr, opt):
    old, new = opt[::2].assign(w=1 + opt["Age"] % 2), opt[1::2]
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    dritr("fit", "old.csv", *QUICK, "--weights", "w", "--no-verdict", "--out", "rule.json")
    assert "--weights" in dritr("evaluate", "rule.json", "new.csv", code=1).stderr
    printed = dritr("evaluate", "rule.json", "new.csv", "--weights", "", "--json").stdout
    table = evaluation.evaluate(load_rule("rule.json"), new, "V5.PD.avg", propensity=0.5).table
    assert json.loads(printed)["evaluation"]["table"]["rule"] == pytest.approx(
        table.loc["rule"].to_dict()
    )
    assert "No verdict" in dritr("evaluate", "rule.json", "old.csv", "--report", "r.html").stdout
    assert "No verdict" in Page("r.html").text
    assert (
        "replace" in dritr("evaluate", "rule.json", "new.csv", "--report", "new.csv", code=1).stderr
    )


def test_fit_calibrates_to_a_target_file(dritr, opt_file, opt):
    target = opt[opt["Clinic"] == "KY"]
    target.to_csv("trial.csv", index=False)
    target.assign(**{"V5.PD.avg": None}).to_csv("waiting.csv", index=False)
    paper = [*FIT, "--candidates", "paper", "--alpha", 0.1, "--no-verdict", "--json"]
    for name, method in (("trial.csv", "RCT-DR-ITR"), ("waiting.csv", "CTE-DR-ITR")):
        result = json.loads(dritr("fit", opt_file, *paper, "--target", name).stdout)
        assert method in result["calibration"]["account"]
        assert result["settings"]["alpha"] == 0.1
    assert "need --target" in dritr("fit", opt_file, *paper, code=1).stderr
    assert "--c" in dritr("fit", opt_file, *FIT, "--target", "trial.csv", "--c", 2, code=1).stderr


def test_the_calibrated_demo_says_which_population_each_verdict_is_for(dritr):
    printed = " ".join(dritr("demo", "--target-clinic", "MN").stdout.split())
    assert printed.index("In the target population:") < printed.index("In the trial's population:")
    assert "Calibration to the target" in printed
