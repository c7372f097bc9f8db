"""Terms that compare a covariate with a threshold."""

import numpy as np
import pandas as pd
import pytest

from dritr_models import DRITR, DritrWarning, InputError, load_rule
from dritr_models.data.encoding import learn_encoding

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(20, 100, 400),
        "z": rng.normal(size=400),
        "sex": rng.choice(["F", "M"], 400),
        "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 400), "D"),
        "bmi>30": rng.integers(0, 2, 400),
    }
)


def terms_of(*terms):
    encoding, matrix, _ = learn_encoding(X, None, terms)
    table = pd.DataFrame(matrix[:, 1:] * encoding.spread + encoding.center, columns=encoding.names)
    return table.iloc[:, encoding.plain_count :]


@pytest.mark.parametrize(
    ("spellings", "name", "expected"),
    [
        (["age>=65", " Age ≥ 65.0", "age=>65", "65<=age", "I(age >= 65)"], "age>=65", X.age >= 65),
        (["age<65", "65 > age"], "age<65", X.age < 65),
        (["z ≤ −0.5", "z<=-.5"], "z<=-0.5", X.z <= -0.5),
        (["age==40", "age=40"], "age=40", X.age == 40),
        (["age!=40", "age<>40"], "age!=40", X.age != 40),
        (["40<age<=65", "(age>40) * (age<=65)"], "age>40*age<=65", X.age.between(41, 65)),
        (["sex=='F'*age>50"], "sex=F*age>50", (X.sex == "F") & (X.age > 50)),
        (["seen>=2021-01-01"], "seen>=2021-01-01", X.seen >= "2021"),
        (["bmi>30*z"], "bmi>30*z", X["bmi>30"] * X.z),
    ],
)
def test_a_step_as_people_type_it(spellings, name, expected):
    for term in spellings:
        assert terms_of(term)[name].to_numpy() == pytest.approx(expected.to_numpy(float))


def test_cuts_are_round_and_near_quantiles():
    assert list(terms_of("cut(age)", "age>=60")) == ["age>=40", "age>=60", "age>=80"]
    assert list(terms_of("cut(z, 1)*sex")) == ["z>=0*sex[M]"]
    assert terms_of("cut(seen)").mean().tolist() == pytest.approx([0.75, 0.5, 0.25], abs=0.08)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("agee>=65", "Did you mean 'age'"),
        ("age>=65 years", "with no unit"),
        ("age>=6,5", "a number such as"),
        ("age>=", "Cannot read"),
        ("sex>F", "is a category"),
        ("cut(sex)", "numeric covariate"),
        ("cut(age, 0)", "1 to 20"),
    ],
)
def test_a_bad_step_is_explained(term, message):
    with pytest.raises(InputError, match=message):
        terms_of(term)


def test_a_saved_step_applies_and_fills_missing_values(tmp_path):
    learner = DRITR(alpha=0.01, terms=["40<=age<65"])
    learner.fit(X[["age"]], effect=X.age.between(40, 64) - 0.5).rule_.save(tmp_path / "rule.json")
    with pytest.warns(DritrWarning, match="filled"):
        arms = load_rule(tmp_path / "rule.json").predict(
            pd.DataFrame({"age": [39, 40, 64, 65, np.nan]})
        )
    assert arms.tolist() == [0, 1, 1, 0, 1]
