"""Reading the user's data files."""

import pandas as pd

from dritr_models.core.errors import InputError
from dritr_models.data.documents import FilePath


def read_table(path: FilePath) -> pd.DataFrame:
    """The file's rows, with every cell as it was written."""
    try:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2, name="line"))
