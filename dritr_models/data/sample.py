"""The sample trial: periodontal therapy in pregnancy (OPT; Michalowicz et al. 2006)."""

from importlib.resources import as_file, files

import pandas as pd

OPT_OUTCOME = "V5.PD.avg"
"""Mean pocket depth in mm at the last visit. Smaller is better."""
OPT_TREATMENT = "Group"
OPT_ARMS = ("control", "therapy")
OPT_COVARIATES = ("BL.PD.avg", "BL..BOP", "Age", "BMI", "Use.Tob", "Clinic")


def load_opt() -> pd.DataFrame:
    """823 women at four clinics, randomised evenly. `opt-licence.txt` has the credit."""
    with as_file(files(__package__) / "opt.csv") as path:
        return pd.read_csv(path)
