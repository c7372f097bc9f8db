"""Run a study to its end, from wherever an earlier run stopped."""

import hashlib
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from dritr_models.core.checks import check_choice, check_count
from dritr_models.core.errors import DritrError, DritrWarning, InputError
from dritr_models.core.progress import progress
from dritr_models.files.documents import FilePath
from dritr_models.studies import STUDIES
from dritr_models.studies.journal import Journal, Settings
from dritr_models.studies.results import StudyResult
from dritr_models.studies.study import Job, Row, Study, Where
from dritr_models.studies.workers import run_jobs


def find_study(name: str) -> Study:
    """The study that ``dritr study`` knows by this name."""
    module = import_module(f"dritr_models.studies.{STUDIES[check_choice('study', name, STUDIES)]}")
    return next(study for study in module.STUDIES if study.name == name)


def run_study(
    study: str | Study,
    folder: FilePath,
    *,
    quick: bool = False,
    replications: int | None = None,
    where: Where | None = None,
    seed: int = 0,
    data: FilePath | None = None,
    n_jobs: int | None = None,
    scheduler: str | None = None,
) -> StudyResult:
    """Run what `folder` still lacks, and summarise the replications that were asked for.

    Parameters
    ----------
    quick : a few replications of some cells. They count toward a later full run.
    replications : of each cell; by default as many as the paper ran.
    where : the levels to keep, such as ``{"n": [100, 200], "error": "normal"}``.
    data : the ACTG 175 file, for the studies of that trial.
    n_jobs : the number of joblib processes; -1 for one on each core.
    scheduler : the address of a Dask scheduler, to use in place of joblib.
    """
    study = find_study(study) if isinstance(study, str) else study
    if replications is None:
        replications = study.quick_replications if quick else study.replications
    replications = check_count("replications", replications)
    seed = check_count("seed", seed, at_least=0)
    _check_workers(n_jobs, scheduler)
    cells = study.select({**(study.quick_where if quick else {}), **(where or {})})
    table = _read_data(study, data)
    jobs = [
        Job(cell, replication, seed, table)
        for replication in range(replications)
        for cell in cells
        if replication == 0 or not study.once(cell)
    ]
    settings = Settings(
        study=study.name, seed=seed, release=version("dritr-models"), data=_digest(table)
    )
    finished = _finish(study, jobs, Journal.open(folder, settings), n_jobs, scheduler)
    done = [(job, finished[job.key]) for job in jobs if job.key in finished]
    return StudyResult.collect(study, Path(folder), done, failures=len(jobs) - len(done))


def _finish(
    study: Study, jobs: Sequence[Job], journal: Journal, n_jobs: int | None, scheduler: str | None
) -> dict[str, list[Row]]:
    finished, failures = journal.read(), {}
    waiting = [job for job in jobs if job.key not in finished]
    outcomes = run_jobs(study.replicate, waiting, n_jobs, scheduler)
    for outcome in progress(outcomes, study.name, len(waiting)):
        if outcome.failure is None:
            journal.record(outcome.key, outcome.rows)
            finished[outcome.key] = outcome.rows
        else:
            failures[outcome.key] = outcome.failure
    if failures:
        key, reason = min(failures.items())
        message = f"{len(failures):,} of {len(jobs):,} replications failed, such as {key}: {reason}"
        if len(failures) == len(jobs):
            raise DritrError(message)
        warnings.warn(f"{message} The figures leave them out.", DritrWarning, stacklevel=3)
    return finished


def _check_workers(n_jobs: int | None, scheduler: str | None) -> None:
    if n_jobs is not None and scheduler is not None:
        raise InputError("Give a number of jobs or a scheduler, not both: one would be ignored.")
    if n_jobs not in (None, -1):
        check_count("The number of jobs, unless -1,", n_jobs)


def _read_data(study: Study, path: FilePath | None) -> pd.DataFrame | None:
    if study.read_data is None:
        if path is not None:
            raise InputError(f"{study.name} makes its own data. Leave out --data.")
        return None
    if path is None:
        raise InputError(
            f"{study.name} needs your copy of the ACTG 175 trial: give it with --data. In R, "
            "write.csv(speff2trial::ACTG175, 'actg175.csv') writes one."
        )
    return study.read_data(path)


def _digest(table: pd.DataFrame | None) -> str | None:
    if table is None:
        return None
    return hashlib.sha256(table.to_numpy(float).tobytes()).hexdigest()[:16]
