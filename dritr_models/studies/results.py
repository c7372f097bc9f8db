"""A study's tidy results, their means, and those means beside the printed ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dritr_models.files.documents import replacing, write_text
from dritr_models.studies.plots import draw_agreement
from dritr_models.studies.study import Job, Row, Study, label
from dritr_models.studies.text import describe

_PRINTED_NUMBERS = ["printed", "printed_se", "rounding", "printed_replications"]


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """What a study found. Labels are text, and blank where they do not apply."""

    study: Study
    folder: Path
    results: pd.DataFrame
    """One row for each replication, method and metric."""
    failures: int = 0
    """The number of replications that raised an error and are left out."""

    @classmethod
    def collect(
        cls, study: Study, folder: Path, done: Sequence[tuple[Job, list[Row]]], failures: int
    ) -> Self:
        records = []
        for job, rows in done:
            for row in rows:
                labels = [label(row.get(name, job.cell.get(name, ""))) for name in study.labels]
                metrics = (item for item in row.items() if item[0] not in study.labels)
                records += [(*labels, job.replication, *metric) for metric in metrics]
        columns = [*study.labels, "replication", "metric", "value"]
        return cls(study, folder, pd.DataFrame(records, columns=columns), failures)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric's `mean` and `sd` over the replications, and the Monte Carlo error `se`."""
        groups = self.results.groupby([*self.study.labels, "metric"], sort=False)["value"]
        return groups.agg(mean="mean", sd="std", se="sem", replications="count").reset_index()

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """Each printed cell beside ours. It `agrees` within three errors, plus its rounding.

        Both figures are means of random draws, so `difference_se` takes in both. Where
        the paper gives no standard error, it follows from our SD and their replications.
        """
        keys = [*self.study.labels, "metric"]
        both = read_printed(self.study).merge(self.summary, on=keys)
        theirs = both["printed_se"].fillna(both["sd"] / np.sqrt(both["printed_replications"]))
        both["difference_se"] = np.hypot(both["se"], theirs)
        both["difference"] = both["mean"] - both["printed"]
        allowed = 3 * both["difference_se"].fillna(0) + both["rounding"]
        both["agrees"] = both["difference"].abs() <= allowed + 1e-12
        return both

    @property
    def agreement(self) -> pd.DataFrame:
        """For each printed table, how many cells were run and how many agree."""
        groups = self.comparison.groupby("table", sort=False)
        return groups.agg(
            cells=("agrees", "size"),
            agree=("agrees", "sum"),
            share=("agrees", "mean"),
            replications=("replications", "min"),
        )

    def save(self) -> list[Path]:
        """Write the tables, the text and the plots to the study's folder."""
        tables = {"results": self.results, "summary": self.summary, "comparison": self.comparison}
        figures = self.study.draw(self.summary)
        if len(self.comparison):
            figures["agreement"] = draw_agreement(self.comparison)
        written = []
        for name, table in tables.items():
            written.append(self.folder / f"{name}.csv")
            with replacing(written[-1]) as scratch:
                table.to_csv(scratch, index=False)
        written.append(self.folder / "report.txt")
        write_text(written[-1], f"{self}\n")
        for name, figure in figures.items():
            written.append(self.folder / f"{name}.png")
            with replacing(written[-1]) as scratch:
                figure.savefig(scratch, dpi=120)
        return written

    def __repr__(self) -> str:
        return describe(self.study, self.summary, self.comparison, self.agreement)


def read_printed(study: Study) -> pd.DataFrame:
    """The published figures for a study. The file's first line credits them."""
    columns = ["table", *study.labels, "metric", *_PRINTED_NUMBERS]
    source = files("dritr_models.studies") / "printed" / f"{study.name}.csv"
    table = pd.DataFrame(columns=columns)
    if source.is_file():
        with source.open(encoding="utf-8") as file:
            table = pd.read_csv(file, dtype=str, comment="#").reindex(columns=columns)
    numbers = table[_PRINTED_NUMBERS].astype(float)
    return table.drop(columns=_PRINTED_NUMBERS).astype(object).fillna("").astype(str).join(numbers)
