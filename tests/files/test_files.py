"""Data files as people save them, and what `dritr predict` writes."""

import csv
import io
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from dritr_models import DritrWarning, InputError, RobustALearner, load_opt, load_rule
from dritr_models.data.cells import read_dates, read_numbers
from dritr_models.files.reading import Reading, read_table

RULE = Path(__file__).parents[1] / "fixtures" / "rule-v1.json"
TRIAL = (
    load_opt()[::4]
    .set_axis(load_opt().columns.str.replace(".", "_"), axis=1)
    .eval("Income = PID / 100 + 0.25")
    .replace({"Clinic": {"NY": "Zürich"}})
    .reset_index(drop=True)
)
COVARIATES = ["BL_PD_avg", "Age", "BMI", "Income", "Clinic", "Use_Tob"]
CLEAN = TRIAL.to_csv(index=False, lineterminator="\n")
GERMAN = TRIAL.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)


def scores(table):
    estimator = RobustALearner(loss="squared")
    columns = table.rename(columns=str.lower)[[name.lower() for name in COVARIATES]]
    outcome, arm = table.iloc[:, 12], table.iloc[:, 2]
    return estimator.fit(columns, outcome, treatment=arm, propensity=0.5).decision_function(columns)


def read(tmp_path, content, **reading):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, Reading(**reading))


TEXT_FORMS = {
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separate accents": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 5),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "points between thousands": re.sub(r"(\d)(\d{3},)", r"\1.\2", GERMAN),
    "spaces between thousands": re.sub(r"(\d)(\d{3},)", "\\1\u00a0\\2", GERMAN),
    "commas between thousands": re.sub(r"(\d)(\d{3}\.\d+)", r'"\1,\2"', CLEAN),
    "quoted decimal commas": TRIAL.to_csv(index=False, decimal=","),
    "all quoted": TRIAL.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "a title": f"The trial, second export\nYear,2024\n{',' * 13}\n\n{CLEAN}",
    "a separator line": f"sep=;\n{GERMAN}",
    "empty rows": f"{HEADER}\n\n   \n{BODY}{',' * 13}\n\n",
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "NA for missing": TRIAL.to_csv(index=False, na_rep="NA"),
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_as_people_save_it(form, tmp_path):
    np.testing.assert_allclose(scores(read(tmp_path, TEXT_FORMS[form])), scores(TRIAL), atol=1e-8)


def write_workbook(frame, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["The data follow."]}).to_excel(
            book, sheet_name="notes", index=False
        )
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "The trial"
        frame[:9].to_excel(book, sheet_name="pilot", index=False)


WRITERS = {
    "XLSX": write_workbook,
    "parquet": pd.DataFrame.to_parquet,
    "dta": lambda frame, path: frame.astype({"Group": "category"}).to_stata(
        path, write_index=False
    ),
    "xpt": pyreadstat.write_xport,
    "sav": pyreadstat.write_sav,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_other_formats(extension, tmp_path):
    path = tmp_path / f"trial.{extension}"
    WRITERS[extension](TRIAL.fillna({"Use_Tob": ""}), path)
    np.testing.assert_allclose(scores(read_table(path)), scores(TRIAL), atol=1e-8)
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(path)


def test_a_sheet_can_be_chosen(tmp_path):
    write_workbook(TRIAL[:20], path := tmp_path / "trial.xlsx")
    with pytest.warns(DritrWarning, match="'data', 'pilot'"):
        assert read_table(path).index[0] == 4
    assert len(read_table(path, Reading(sheet="pilot"))) == 9
    with pytest.raises(InputError, match="Sheet 'other' was not found"):
        read_table(path, Reading(sheet="other"))


def test_value_labels(tmp_path):
    labels = {"cured": {0: "no", 1: "yes"}, "age": {999: "refused"}}
    frame = pd.DataFrame({"cured": [1, 0, 1], "age": [30, 999, 50]})
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    table = read_table(tmp_path / "a.dta")
    assert table.cured.tolist() == ["yes", "no", "yes"]
    assert read_numbers(table.cured).tolist() == [1, 0, 1]
    assert read_numbers(table.age).tolist() == [30, 999, 50]


@pytest.mark.parametrize(
    ("text", "comma", "point"),
    [("x;id\n1.234;a\n", 1234, 1.234), ('x,id\n"1,234",a\n', 1.234, 1234)],
)
def test_a_number_with_two_readings_is_never_guessed(text, comma, point, tmp_path):
    with pytest.raises(InputError, match=r"1[.,]234' in line 2.*--decimal"):
        read_numbers(read(tmp_path, text).x)
    assert read_numbers(read(tmp_path, text, decimal="comma").x) == [comma]
    assert read_numbers(read(tmp_path, text, decimal="point").x) == [point]


def test_other_cells_settle_the_decimal_mark(tmp_path):
    with pytest.warns(DritrWarning, match="'1.234' in column 'x'.*decimal comma"):
        assert read_numbers(read(tmp_path, "x;z\n1.234;0,5\n").x) == [1234]
    assert read_numbers(read(tmp_path, "x|z\n1,234|0.5\n").x) == [1234]
    with pytest.raises(InputError, match="--decimal"):
        read_numbers(read(tmp_path, "x;z\n1,5;0.5\n").x)


@pytest.mark.parametrize(
    "text",
    [
        "x;bmi;protocol;n\n9.930;25,4;2.1;7\n",
        "x;protocol;n\n9.930;2.1;7\n",
        'x,visits,n\n9.930,"1,2",7\n',
        "x\tn\n9.930\t7\n",
        "x\tn\n" + "5\t7\n" * 4001 + "9.930\t7\n" + "5\t7\n" * 4000,
    ],
    ids=["both marks", "against the separator", "codes", "no evidence", "one rare cell"],
)
def test_a_doubtful_column_is_refused_only_when_used(text, tmp_path):
    table = read(tmp_path, text)
    assert set(read_numbers(table.n)) == {7}
    with pytest.raises(InputError, match=r"'9.930' in line.*--decimal"):
        read_numbers(table.x)
    assert read_numbers(read(tmp_path, text, decimal="comma").x).max() == 9930
    assert read_numbers(read(tmp_path, text, decimal="point").x).max() == 9.93


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.parquet"])
def test_what_predict_writes_reads_back(out, dritr):
    header = ["age", "site", "seen", "pay"]
    write_patients([header, ["30,5", "north", "1970-01-01", "9.930"]])
    dritr("predict", RULE, "new.csv", "--out", out)
    table = read_table(out)
    assert read_numbers(table.pay) == [9930] and read_numbers(table.age) == [30.5]
    assert read_numbers(table.score) == pytest.approx(load_rule(RULE).decision_function(table))


def test_predict_does_not_settle_a_doubt(dritr):
    Path("new.txt").write_text("age\tsite\tseen\tpay\n31\tnorth\t1970-01-01\t9.930\n")
    dritr("predict", RULE, "new.txt", "--out", "out.csv")
    with pytest.raises(InputError, match="--decimal"):
        read_numbers(read_table("out.csv").pay)


def test_a_sheet_is_not_ignored_in_silence(tmp_path):
    with pytest.warns(DritrWarning, match="--sheet does not apply"):
        read(tmp_path, CLEAN, sheet="data")


def test_labelled_codes_name_the_arms_and_are_written_back(dritr):
    trial = TRIAL[["Age", "BMI", "V5_PD_avg"]].assign(arm=1 * (TRIAL.Group == "therapy"))
    trial.loc[0, "Age"] = 999
    about = {"variable_value_labels": {"arm": {0: "placebo", 1: "drug"}}}
    pyreadstat.write_sav(trial, "t.sav", missing_ranges={"Age": [999]}, **about)
    options = "--outcome V5_PD_avg --treatment arm --covariates Age,BMI --method squared --cost 0.1"
    for arms in ("", "--arms 0 1", "--arms placebo drug"):
        result = dritr("fit", "t.sav", *f"{options} {arms} --no-verdict --out r.json".split())
        assert load_rule("r.json").arms == ("placebo", "drug")
        assert "1 in 'Age'" in result.stderr
    dritr("predict", "r.json", "t.sav", "--out", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[trial.columns], trial, check_dtype=False)


def test_a_date_with_two_readings_is_never_guessed():
    for dates in (
        ["01/02/1970", "13/02/1970"],
        ["2/1/1970", "2/13/1970"],
        ["1 Feb 1970", "13Feb1970"],
    ):
        assert read_dates(pd.Series(dates)).tolist() == [31, 43]
    for dates in (["01/02/2024"], ["13/02/55"], ["13/01/2024", "01/13/2024"], ["45350"]):
        with pytest.raises(InputError, match="2024-01-31"):
            read_dates(pd.Series(dates))


def test_another_encoding_can_be_named(tmp_path):
    content = "город,x\nТверь,1\n".encode("cp1251")
    with pytest.warns(DritrWarning, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="cp1251")["город"].tolist() == ["Тверь"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n\n \n3,4,5\n6,7\n", r"line 5 has 3 cell\(s\), but the header has 2"),
        ('a,b\n1,2\n3,"x\n4,5\n', "quote in line 3"),
        ('a,b,c\n1,2,"\n3,4,x\n5,6,"\n7,8,y\n', "quote in line 2 makes one cell of 3 lines"),
        ('a,b,c\n1,",2\n3,",4\n7,8,y\n', "quote in line 2"),
        ("a\0b,c\n1,2\n", "not a table"),
    ],
)
def test_a_broken_file_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_bad_cell_is_named_by_its_line(tmp_path):
    with pytest.raises(InputError, match="'high' in line 7"):
        read_numbers(read(tmp_path, "Title\n\nx,z\n1,2\n \n\nhigh,3\n").x)


PATIENTS = [
    ["id", "Score", "age", "site", "seen", "remark", "remark"],
    ["007", "1.50", "30,0", "south", "1970-01-11", 'says "hi"; twice\nover', "NA"],
    ["0123", "", "", " North", "1970-01-01", "-", "-3"],
]


def write_patients(rows):
    with open("new.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows(rows)


def test_predict_keeps_the_users_columns(dritr):
    write_patients(PATIENTS)
    result = dritr("predict", RULE, "new.csv", "--decimal", "comma")
    rows = list(csv.reader(io.StringIO(result.stdout), delimiter=";"))
    assert [row[:-2] for row in rows] == PATIENTS
    assert rows[0][-2:] == ["score_2", "recommendation_2"]
    assert [(round(float(s.replace(",", ".")), 9), arm) for *_, s, arm in rows[1:]] == [
        (-0.89, "placebo"),
        (1.75, "drug"),
    ]
    assert "drug for 1 of 2 patients (50.0%). That is over the budget of 30.0%" in result.stderr


def test_predict_writes_no_formula(dritr):
    formulas = ["=1+1", "@SUM(A1)", "-2+cmd|'x'!A0", "+A1", " =1"]
    write_patients([["age", "site", "seen", *formulas], ["-3", "north", "1970-01-01", *formulas]])
    dritr("predict", RULE, "new.csv", "--out", "out.tsv")
    with open("out.tsv", newline="") as file:
        header, row = csv.reader(file, delimiter="\t")
    assert header[3:-2] == row[3:-2] == [f"'{text}" for text in formulas]
    assert row[0] == "-3"


@pytest.mark.parametrize("extension", WRITERS)
def test_fit_and_predict_on_other_formats(extension, dritr):
    trial = TRIAL.fillna({"Use_Tob": ""}).assign(Group=1 * (TRIAL.Group == "therapy"))
    WRITERS[extension](trial, name := f"trial.{extension}".lower())
    options = "--outcome v5_pd_avg --treatment group --covariates Age,BMI,Clinic --method squared"
    dritr("fit", name, *options.split(), "--out", "rule.json", "--json")
    dritr("predict", "rule.json", name, "--out", "out.parquet")
    dritr("predict", "rule.json", name, "--out", "out.csv")
    for result in (pd.read_parquet("out.parquet"), pd.read_csv("out.csv")):
        assert result.recommendation.tolist() == load_rule("rule.json").predict(trial).tolist()
        assert result.PID.tolist() == trial.PID.tolist()


def test_predict_never_writes_over_an_input_or_half_a_file(dritr):
    write_patients([["age", "site", "seen"], ["3", "north", "1970-01-01"]])
    Path("link.csv").symlink_to("new.csv")
    assert "would replace" in dritr("predict", RULE, "new.csv", "--out", "link.csv", code=1).stderr
    assert "Cannot write" in dritr("predict", RULE, "new.csv", "--out", "a.xlsx", code=1).stderr
    write_patients([["age", "site", "seen"], ["3", "west", "1970-01-01"]])
    Path("out.csv").write_text("old")
    assert (
        "'west' in line 2" in dritr("predict", RULE, "new.csv", "--out", "out.csv", code=1).stderr
    )
    assert Path("out.csv").read_text() == "old"


def test_predict_needs_neither_pyomo_nor_scikit_learn():
    script = (
        "import sys; sys.modules.update(pyomo=None, sklearn=None);"
        "from dritr_models.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "predict", str(RULE), "/dev/stdin"]
    output = subprocess.check_output(command, input=b"age,site,seen\n50,north,1970-01-01\n")
    assert output.endswith(b"1.75,drug\n")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "trial.xlsx", engine="openpyxl") as book:
        TRIAL[:3].to_excel(book, sheet_name="old", index=False)
        TRIAL[:9].to_excel(book, sheet_name="data", index=False)
        book.book.active, book.sheets["old"].sheet_state = 1, state
    assert len(read_table(path)) == 9
    assert len(read_table(path, Reading(sheet="old"))) == 3


@pytest.mark.parametrize("extension", ["csv", *WRITERS])
def test_the_text_na_stays_text(extension, tmp_path):
    frame = pd.DataFrame({"Group": ["NA", "EU", "null"], "n": [1, 2, 3]})
    (WRITERS | {"csv": pd.DataFrame.to_csv})[extension](frame, path := tmp_path / f"a.{extension}")
    assert read_table(path).Group.tolist() == ["NA", "EU", "null"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_header_may_have_a_line_break(name, end, dritr):
    wrapped = {x: f"{x}{end}(at entry)" for x in ("PID", "Age", "Clinic")}
    trial = TRIAL.rename(columns=wrapped)
    (trial.to_csv if name == "t.csv" else trial.to_excel)(name, index=False)
    options = ["--outcome", "V5_PD_avg", "--treatment", "Group", "--method", "squared"]
    options += ["--covariates", "Age (at entry),Clinic (at entry)"]
    dritr("fit", name, *options, "--no-verdict", "--out", "r.json")
    dritr("export", name, *options, "--out", "model.lp")
    dritr("predict", "r.json", name, "--out", "out.csv")
    written = pd.read_csv("out.csv")
    assert written.columns[0].split() == ["PID", "(at", "entry)"]
    assert written.score.tolist() == pytest.approx(load_rule("r.json").decision_function(trial))


@pytest.mark.parametrize("dtype", ["object", "string", "category"])
def test_a_rule_is_applied_without_arrow(dtype, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise ImportError")
    patients = {"age": ["50", " NA"], "site": ["north", "South"], "seen": ["1970-01-11"] * 2}
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import pandas, dritr_models as dm;"
        f"table = pandas.DataFrame({patients}, dtype={dtype!r});"
        "print(*dm.load_rule(sys.argv[1]).decision_function(table))"
    )
    scores = subprocess.check_output([sys.executable, "-c", script, RULE]).split()
    expected = load_rule(RULE).decision_function(pd.DataFrame(patients))
    assert list(map(float, scores)) == expected.tolist()
