"""Every iteration of a BSUM run as an instance, for ``dritr compare``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dritr_models.core.errors import InputError
from dritr_models.exchange.instances import Instance, solver_of, warn_of_patient_rows
from dritr_models.files.documents import FilePath, replacing

_PATTERN = "iteration-[0-9][0-9][0-9][0-9].json"


def export_steps(
    estimator: Any, folder: FilePath, X: Any, y: Any = None, **arguments: Any
) -> list[Path]:
    """Fit once, and write ``iteration-0000.json`` and so on, in place of any earlier sequence."""
    if not hasattr(estimator, "build_steps"):
        raise InputError(f"export_steps needs an estimator; got {type(estimator).__name__}.")
    folder, paths, count = Path(folder), list[Path](), 0
    try:
        with ExitStack() as pending:  # no file is replaced until all are ready
            for j, model in enumerate(estimator.build_steps(X, y, **arguments)):
                instance = Instance.from_model(model, f"Iteration {j} of BSUM.")
                text = instance.with_reference(solver_of(estimator)).to_json()
                folder.mkdir(exist_ok=True)
                paths.append(folder / f"iteration-{j:04}.json")
                pending.enter_context(replacing(paths[-1])).write_text(text, encoding="utf-8")
                count = len(model.rows)
        for stale in set(folder.glob(_PATTERN)) - set(paths):
            stale.unlink()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another.") from error
    warn_of_patient_rows(folder, count)
    return paths
