"""Stata, SAS and SPSS files: their labels, missing codes, encodings and dates."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from dritr_models import DritrWarning
from dritr_models.data.cells import infer_kind, read_numbers
from dritr_models.files.numerals import CodedLabel
from dritr_models.files.reading import Reading, read_table

WRITE = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}


@pytest.fixture
def saved(tmp_path):
    def save(extension, x, **about):
        path = tmp_path / f"trial.{extension}"
        about = {key: {"x": value} for key, value in about.items()}
        WRITE[extension](pd.DataFrame({"x": x, "id": np.arange(len(x)) + 1.0}), path, **about)
        return path

    return save


@pytest.mark.parametrize("labels", [{}, {1: "low", 2: "high"}])
def test_labelled_missing_codes_are_missing(labels, saved):
    stata = saved(
        "dta",
        [1, "a", 2, "b"],
        missing_user_values=["a", "b"],
        variable_value_labels=labels | {"a": "Refused", "b": "Refused"},
    )
    spss = saved(
        "sav",
        [1, 8, 2, 9],
        missing_ranges=[8, 9],
        variable_value_labels=labels | {8: "No answer", 9: "No answer"},
    )
    for path in (stata, spss):
        column = read_table(path).x
        np.testing.assert_array_equal(read_numbers(column), [1, np.nan, 2, np.nan])
        assert infer_kind(column) == ("category" if labels else "number")


@pytest.mark.parametrize("extension", ["dta", "sav"])
@pytest.mark.parametrize(
    "labels", [{0: "none", 10: "worst"}, {0: "1,5", 10: "2,5"}, {0: "low", 4: "low", 10: "high"}]
)
def test_labels_among_numbers_keep_their_codes(extension, labels, saved):
    column = read_table(saved(extension, [0, 4, 10, np.nan], variable_value_labels=labels)).x
    assert column.tolist()[:3] == [labels.get(code, code) for code in (0, 4, 10)]
    assert [x.code if isinstance(x, CodedLabel) else x for x in column[:3]] == [0, 4, 10]
    assert column.isna().tolist() == [False, False, False, True]


def test_a_compressed_spss_file_opens(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"x": [1.5, 2]}), tmp_path / "a.zsav", compress=True)
    assert read_table(tmp_path / "a.zsav").x.tolist() == [1.5, 2]


def respell(path, word, encoding):
    """Put `word` where the file has as many @ as it has bytes."""
    spelled = word.encode(encoding)
    path.write_bytes(path.read_bytes().replace(b"@" * len(spelled), spelled))
    return path


def test_a_transport_file_is_decoded_as_text_is(saved):
    with pytest.warns(DritrWarning, match="windows-1252"):
        table = read_table(respell(saved("xpt", ["@" * 6, "Bern"]), "Zürich", "latin-1"))
    assert table.x.tolist() == ["Zürich", "Bern"]
    assert read_table(saved("xpt", ["Łódź", "Bern"])).x.tolist() == ["Łódź", "Bern"]


@pytest.mark.filterwarnings("error::dritr_models.DritrWarning")
@pytest.mark.parametrize("extension", WRITE)
@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *[("Zürich", name) for name in ("latin-1", "Latin1", "latin_1", "ISO-8859-1", "mac-roman")],
        *[("Zürich", name) for name in ("cp1252", "windows-1252", "utf8", "UTF-8")],
        ("Тверь", "cp1251"),
        ("東京都", "shift_jis"),
    ],
)
def test_an_encoding_has_its_usual_names(extension, word, encoding, saved):
    blank = "@" * len(word.encode(encoding))
    path = respell(saved(extension, [blank, "NA"]), word, encoding)
    assert read_table(path, Reading(encoding=encoding)).x.tolist() == [word, "NA"]
    if extension != "xpt":
        path = saved(extension, [1, 2], variable_value_labels={1: blank, 2: "Bern"})
        table = read_table(respell(path, word, encoding), Reading(encoding=encoding))
        assert table.x.tolist() == [word, "Bern"]


DAY, NOON = pd.Timestamp("2022-12-21"), pd.Timestamp("2022-12-21 12:00:30")
SAS_DAYS = "DATE11. YYMMDDN8. DDMMYYP10. MONYY7. WORDDATE18. E8601DA10. YYQ6. NLDATE20. JULIAN7."
SAS_SECONDS = "DATETIME22.3 E8601DT19. DTDATE9. E8601DN10. DATEAMPM22. NLDATM30."
SPSS_DAY = (DAY.date() - pd.Timestamp("1582-10-14").date()).days * 86400
DATES = [
    *[("dta", x, 23000, DAY) for x in ("%td", "%tdDD/NN/CCYY", "%-tdMon_dd,_CCYY", "%dM_d,_CY")],
    *[("dta", x, 1987243230e3, NOON) for x in ("%tc", "%tcCCYY-NN-DD_HH:MM", "%tCDDmonCCYY")],
    ("dta", "%tm", 755, "2022-12-01"),
    ("dta", "%tmCCYY-NN", -1, "1959-12-01"),
    ("dta", "%tq", 251, "2022-10-01"),
    ("dta", "%th", 125, "2022-07-01"),
    ("dta", "%tw", 62 * 52 + 2, "2022-01-15"),
    *[("xpt", x, 23000, DAY) for x in SAS_DAYS.split()],
    *[("xpt", x, 1987243230, NOON) for x in SAS_SECONDS.split()],
    *[("sav", x, SPSS_DAY, DAY) for x in ("EDATE8", "SDATE10", "MOYR8", "QYR8", "WKYR10")],
    *[("sav", x, SPSS_DAY + 43230, NOON) for x in ("DATETIME23.2", "YMDHMS19")],
]


@pytest.mark.parametrize(("extension", "display", "number", "date"), DATES)
def test_a_date_in_any_display_format_is_a_date(extension, display, number, date, saved):
    column = read_table(saved(extension, [number, np.nan], variable_format=display)).x
    assert infer_kind(column) == "date"
    assert pd.Timestamp(column.iloc[0]) == pd.Timestamp(date) and pd.isna(column.iloc[1])


@pytest.mark.parametrize(
    ("extension", "display"),
    [("dta", "%ty"), ("dta", "%9.0gc"), ("xpt", "YEARGRP."), ("xpt", "BEST12."), ("sav", "MONTH3")],
)
def test_other_display_formats_stay_numbers(extension, display, saved):
    assert read_table(saved(extension, [11.0], variable_format=display)).x.tolist() == [11]


@pytest.mark.parametrize(
    ("extension", "display", "number"),
    [("dta", "%tcHH:MM", 45e6), ("xpt", "TIME8.", 45e3), ("sav", "TIME8", 45e3)],
)
def test_a_time_of_day_is_no_date(extension, display, number, saved):
    column = read_table(saved(extension, [number, np.nan], variable_format=display)).x
    assert str(column.iloc[0]) == "12:30:00" and pd.isna(column.iloc[1])
