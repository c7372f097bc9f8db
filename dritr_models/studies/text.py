"""A study's figures as plain tables, laid out like the printed ones."""

import pandas as pd

from dritr_models.studies.study import Study

_KEY = (
    "Each cell is: mean ± Monte Carlo error (printed figure). A star marks a difference of more\n"
    "than three errors of the difference, plus the print's rounding."
)
_MOST_UNPRINTED = 300
_SHARE = {"share": "{:.1%}".format}


def describe(
    study: Study, summary: pd.DataFrame, comparison: pd.DataFrame, agreement: pd.DataFrame
) -> str:
    """Every printed table beside ours, then whatever the paper has no figures for."""
    parts = [study.title]
    judged = comparison["se"].notna() | ~(comparison["printed_replications"] > 1)
    for name, table in comparison.groupby("table", sort=False):
        marks = (table["agrees"] | ~judged[table.index]).map({True: " ", False: "*"})
        printed = table["printed"].map(" ({:g})".format)
        parts.append(_lay_out(str(name), table, _estimates(table) + printed + marks, study))
    keys = [*study.labels, "metric"]
    rest = summary[~summary.set_index(keys).index.isin(comparison.set_index(keys).index)]
    if 0 < len(rest) <= _MOST_UNPRINTED or comparison.empty:
        cells = _estimates(rest)
        if "part" in rest:  # the spread of bootstrap estimates is itself the result
            cells += rest["sd"].map(", SD {:.3g}".format).where(rest["part"] == "bootstrap", "")
        parts.append(_lay_out("With no printed figure", rest, cells, study))
    elif len(rest):
        parts.append(f"{len(rest):,} more figures have no printed counterpart: see summary.csv.")
    if not judged.all():
        parts.append("One replication has no Monte Carlo error. Run more to judge the agreement.")
    elif len(comparison):
        parts += [_KEY, agreement.reset_index().to_string(index=False, formatters=_SHARE)]
    return "\n\n".join(parts)


def _estimates(table: pd.DataFrame) -> pd.Series:
    errors = table["se"].map(lambda se: f"±{float(f'{se:.2g}'):g}" if se > 1e-9 else "")
    return table["mean"].map("{:.4g}".format) + errors


def _lay_out(heading: str, table: pd.DataFrame, cells: pd.Series, study: Study) -> str:
    """Labels that never change go in the heading; the methods, if several, go across."""
    keys = [*study.labels, "metric"]
    table = table[keys].copy()
    for key in {"k", "n_calib"}.intersection(keys):
        if len(set(table[key]) - {""}) == 1:  # methods that have none share the others' row
            table[key] = table[key].max()
    varying = [key for key in keys if table[key].nunique() > 1] or ["metric"]
    fixed = [
        f"{key} {table[key].iloc[0]}" for key in keys if key not in varying and table[key].any()
    ]
    across = next((key for key in ("method", "k", "mu1") if key in varying), varying[-1])
    down = [key for key in varying if key != across]
    wide = table.assign(cell=cells).pivot_table(
        "cell", down, across, aggfunc="first", fill_value="", sort=False
    )
    wide = wide[table[across].unique()]
    heading += f" ({', '.join(fixed)})" if fixed else ""
    return f"{heading}\n{wide.to_string()}"
