"""Saved rules: old files load, and damaged ones are refused."""

import json
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dritr_models import InputError, load_rule
from dritr_models.files.documents import replacing

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "rule-v1.json"
"""Never rewrite this file: users hold others like it."""
PATIENTS = pd.DataFrame(
    {"age": [30, None], "site": ["south", "north"], "seen": ["1970-01-11", "1970-01-01"]}
)


def test_a_rule_of_format_version_1_loads(tmp_path):
    rule = load_rule(VERSION_1)
    by_hand = [-2 + 1.5 - 1 + 0.01 + 0.6, -2 + 2.5 + 0.5 * 10**3 / 20**2]
    np.testing.assert_allclose(rule.decision_function(PATIENTS), by_hand)
    assert rule.predict(PATIENTS).tolist() == ["placebo", "drug"]
    rule.save(tmp_path / "again.json")
    assert load_rule(tmp_path / "again.json") == rule


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_damaged_rule_is_refused_or_still_scores(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "rule.json", 0
    junk = [None, "", "x", "south", "date", "category", -1, 1e30, float("nan"), [], {}, [[]], True]
    for _ in range(600):
        document = json.loads(VERSION_1.read_text())
        node, key = rng.choice(list(places(document)))
        if rng.random() < 0.25:
            del node[key]
        else:
            node[key] = rng.choice(junk)
        path.write_text(json.dumps(document))
        try:
            rule = load_rule(path)
            assert np.isfinite(rule.decision_function(PATIENTS)).all()
            assert "Recommend" in repr(rule)
        except InputError:
            refused += 1
    assert refused > 400


def test_a_cut_or_garbled_file_is_refused(tmp_path):
    content, path, rng = VERSION_1.read_bytes(), tmp_path / "rule.json", random.Random(1)
    cuts = [content[:end] for end in range(0, len(content) - 2, 37)]
    for damaged in [*cuts, rng.randbytes(500), b"[]", b'{"format": "dritr-instance"}']:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged|is no rule file"):
            load_rule(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "dritr-rule", "version": 3}', "Upgrade"),
        (" " * (10 * 2**20 + 1), "over 10 MB"),
        ('{"format": ' + "[" * 100_000 + "]" * 100_000 + "}", "recursion"),
    ],
    ids=["newer", "large", "deep"],
)
def test_files_past_a_limit_are_refused_quickly(content, message, tmp_path):
    (tmp_path / "rule.json").write_text(content)
    began = time.process_time()
    with pytest.raises(InputError, match=message):
        load_rule(tmp_path / "rule.json")
    assert time.process_time() - began < 1


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "rule.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
