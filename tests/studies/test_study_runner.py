"""Resuming, workers and the comparison with the print, on a study that costs next to nothing."""

import json
import math
import socket
import sys
from dataclasses import replace

import pandas as pd
import pytest

from dritr_models.core.errors import DritrError, DritrWarning, InputError, SolverError
from dritr_models.studies import STUDIES, workers
from dritr_models.studies.results import StudyResult, read_printed
from dritr_models.studies.runner import find_study, run_study
from dritr_models.studies.study import Job, Study, grid

ONE_CELL = {"propensity": "logistic", "error": "gamma", "d0": 10, "n": 100}
ONE_CELL_OPTIONS = [
    word for pair in ONE_CELL.items() for word in ("--where", "{}={}".format(*pair))
]


def draw_a_number(job):
    yield {"method": "draw", "number": job.rng(job.cell["size"]).normal()}


def make_study(replicate=draw_a_number):
    return Study(
        name="numbers",
        title="Numbers",
        cells=grid(size=(1, 2, 3)),
        replicate=replicate,
        labels=("size", "method"),
        draw=lambda summary: {},
        replications=4,
        quick_replications=2,
        quick_where={"size": 1},
    )


def counting(calls, stop_at=None):
    def replicate(job):
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        calls.append(job.key)
        return draw_a_number(job)

    return make_study(replicate)


def test_an_interrupted_study_resumes_with_nothing_lost_or_repeated(tmp_path):
    calls = []
    with pytest.raises(KeyboardInterrupt):
        run_study(counting(calls, stop_at=5), tmp_path / "resumed")
    resumed = run_study(counting(calls), tmp_path / "resumed")
    assert len(calls) == len(set(calls)) == 12
    assert resumed.results.equals(run_study(make_study(), tmp_path / "whole").results)


def test_a_line_cut_short_costs_one_replication(tmp_path):
    whole = run_study(make_study(), tmp_path)
    journal = tmp_path / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-9])
    calls = []
    for _ in range(2):
        assert run_study(counting(calls), tmp_path).results.equals(whole.results)
    assert len(calls) == 1


def test_a_quick_run_is_part_of_the_full_one(tmp_path):
    calls = []
    quick = run_study(counting(calls), tmp_path, quick=True).results
    full = run_study(counting(calls), tmp_path).results
    assert (len(quick), len(calls)) == (2, 12)
    assert len(quick.merge(full)) == 2
    assert full["value"].is_unique
    assert run_study(counting(calls), tmp_path, quick=True).results.equals(quick)


def test_results_of_other_settings_are_never_mixed(tmp_path):
    first = run_study(make_study(), tmp_path / "a")
    before = (tmp_path / "a" / "journal.jsonl").read_bytes()
    with pytest.raises(InputError, match=r"seed 0 \(now 1\)"):
        run_study(make_study(), tmp_path / "a", seed=1)
    with pytest.raises(InputError, match="study numbers"):
        run_study("toys", tmp_path / "a")
    assert (tmp_path / "a" / "journal.jsonl").read_bytes() == before
    other = run_study(make_study(), tmp_path / "b", seed=1)
    assert set(other.results["value"]).isdisjoint(first.results["value"])


def test_results_of_other_data_are_never_mixed(tmp_path):
    study, data = replace(make_study(), read_data=pd.read_csv), tmp_path / "data.csv"
    data.write_text("y\n1\n2\n")
    run_study(study, tmp_path / "out", data=data)
    data.write_text("y\n1\n3\n")
    with pytest.raises(InputError, match="holds results for data"):
        run_study(study, tmp_path / "out", data=data)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        run_study(make_study(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_failed_replications_are_counted_and_tried_again(tmp_path):
    def fragile(job):
        if job.cell["size"] == 2:
            raise SolverError("No solver.")
        return draw_a_number(job)

    with pytest.warns(DritrWarning, match="4 of 12 replications failed.*No solver"):
        result = run_study(make_study(fragile), tmp_path)
    assert (result.failures, len(result.results)) == (4, 8)
    with pytest.raises(DritrError, match="4 of 4"):
        run_study(make_study(fragile), tmp_path, where={"size": 2})
    assert run_study(make_study(), tmp_path).failures == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replications": 0}, "replications must be"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 0}, "number of jobs"),
        ({"n_jobs": 2, "scheduler": "unused"}, "not both"),
        ({"where": {"colour": 1}}, "'size'"),
        ({"where": {"size": 7}}, "'1', '2', '3'"),
        ({"data": "trial.csv"}, "makes its own data"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run_study(make_study(), tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return run_study("study-2", tmp_path_factory.mktemp("serial"), replications=4, where=ONE_CELL)


def test_two_processes_give_the_numbers_of_one(tmp_path, serial):
    parallel = run_study("study-2", tmp_path, replications=4, where=ONE_CELL, n_jobs=2)
    assert parallel.results.equals(serial.results)


def test_a_dask_cluster_gives_the_same_numbers(dritr, tmp_path, serial):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path / "dask"),
    ) as cluster:
        options = ["--replications", 4, "--scheduler", cluster.scheduler_address, "--json"]
        printed = json.loads(dritr("study", "study-2", *ONE_CELL_OPTIONS, *options).stdout)
    folder = tmp_path / "studies" / "study-2"
    found = pd.read_csv(folder / "results.csv", dtype=str)
    assert list(map(float, found["value"])) == serial.results["value"].tolist()
    assert [(row["table"], row["cells"]) for row in printed["agreement"]] == [("Table B2", 12)]
    assert (folder / "agreement.png").read_bytes().startswith(b"\x89PNG")


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held but not listening, so that connections are refused
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run_study(make_study(), tmp_path, scheduler=address)


def test_a_scheduler_without_dask_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"dritr-models\[dask\]"):
        run_study(make_study(), tmp_path, scheduler="unused")


@pytest.mark.parametrize(("excess", "agrees"), [(-1e-4, True), (1e-4, False)])
def test_agreement_is_three_errors_of_the_difference_plus_rounding(tmp_path, excess, agrees):
    # Table B1 prints 0.16 here, from 1,000 replications. Ours are two, with an SD of 0.01·√2.
    cell = {"propensity": "constant", "error": "normal", "d0": 5, "n": 100}
    mean = 0.16 + 3 * math.sqrt(2e-4 / 2 + 2e-4 / 1000) + 0.005 + excess
    done = [
        (Job(cell, number, 0), [{"method": "squared", "delta_mean": mean + step}])
        for number, step in enumerate((-0.01, 0.01))
    ]
    result = StudyResult.collect(find_study("study-2"), tmp_path, done, failures=0)
    assert result.comparison["agrees"].tolist() == [agrees]
    assert ("±0.01 (0.16)*" in str(result)) != agrees


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("study-1", 353),
        ("study-2", 576),
        ("marginal-quantile", 548),
        ("mean-shift", 8 * 121 + 416),
        ("mixture", 105),
    ],
)
def test_the_printed_figures_come_with_the_package(name, count):
    study = find_study(name)
    printed = read_printed(study)
    assert len(printed.drop_duplicates(["table", *study.labels, "metric"])) == count
    assert printed[["printed", "rounding"]].notna().all(axis=None)


def test_the_help_describes_every_study(dritr):
    words = dritr("study", "--help").stdout.split()
    assert all(name in words and find_study(name).name == name for name in STUDIES)
    assert "FACTOR=LEVELS" in dritr("study", "toys", "--where", "1", code=2).stderr
