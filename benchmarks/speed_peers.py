"""The peers of the speed benchmark, each by its fastest route and with no standard errors."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from speed_trials import best_time

_R_SCRIPT = """
invisible(loadNamespace("%s"))
a <- commandArgs(TRUE); n <- as.integer(a[2]); tau <- as.numeric(a[3])
data <- matrix(readBin(a[1], "double", file.size(a[1]) / 8), n); y <- data[, 1]; x <- data[, -1]
times <- c()
while (length(times) < 15 && sum(times) < 2) {
  began <- Sys.time(); b <- suppressWarnings(%s)
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
cat(format(c(min(times), b), digits = 17))
"""


def pyqreg(design, y, tau):
    from pyqreg import QuantReg
    from pyqreg.utils import rng_generator

    model = QuantReg(y, design)
    return model.fit_preproc_ipm(tau, rng_generator(0)) if len(y) > 5000 else model.fit_ipm(tau)


def pinball_qr_on_all_rows(design, y, tau):
    from pinball import QuantileRegressor

    return QuantileRegressor(tau, "fn", fit_intercept=False).fit(design, y).coef_


def pinball_qr(design, y, tau):
    from pinball import QuantileRegressor

    method = "pfn" if len(y) > 5000 else "fn"
    return QuantileRegressor(tau, method, fit_intercept=False).fit(design, y).coef_


def sklearn_quantile(design, y, tau):
    from sklearn.linear_model import QuantileRegressor

    return QuantileRegressor(quantile=tau, alpha=0, fit_intercept=False).fit(design, y).coef_


def sklearn_huber(design, y, tau):
    from sklearn.linear_model import HuberRegressor

    return HuberRegressor(alpha=0, fit_intercept=False).fit(design, y).coef_


PINBALL_PEERS = {
    "pyqreg": pyqreg,
    "pinball-qr": pinball_qr,
    "quantreg": 'quantreg::rq.fit(x, y, tau, if (n > 5000) "pfn" else "fn")$coefficients',
    "quantreg pfnb": 'quantreg::rq.fit(x, y, tau, "pfnb")$coefficients',
}
ALL_ROW_PEERS = {
    "pinball-qr fn": pinball_qr_on_all_rows,
    "quantreg fn": 'quantreg::rq.fit(x, y, tau, "fn")$coefficients',
}
"""The routes that are left when a subsample misses a rare category."""
HUBER_PEERS = {"HuberRegressor": sklearn_huber, "MASS::rlm": "MASS::rlm(x, y)$coefficients"}


def run_peer(peer, trial, tau):
    """A peer's best time and its coefficients. A peer is a function, or an R expression."""
    design, found = trial.design, []
    if not callable(peer):
        return _run_r(peer, trial.y, design, tau)
    try:
        seconds = best_time(lambda: found.append(peer(design, trial.y, tau)))
    except (ValueError, RuntimeError, np.linalg.LinAlgError):
        return None
    return (seconds, np.ravel(found[-1])) if np.isfinite(found[-1]).all() else None


def causal_forest(trial):
    """The seconds that grf takes for the forest and its out-of-bag effects."""
    call = "predict(grf::causal_forest(x[, -1], y, x[, 1], W.hat = 0.5, num.threads = 1))[1, 1]"
    result = _run_r(call, trial.y, np.column_stack([trial.arm, trial.X]), 0.5)
    return result and result[0]


def _run_r(call, y, matrix, tau):
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "data.bin"), Path(folder, "peer.R")
        np.column_stack([y, matrix]).T.tofile(data)
        script.write_text(_R_SCRIPT % (re.search(r"(\w+)::", call)[1], call))
        run = subprocess.run(
            ["Rscript", script, data, str(len(y)), str(tau)], capture_output=True, text=True
        )
    if run.returncode:
        return None
    seconds, *coefficients = map(float, run.stdout.split())
    return seconds, np.array(coefficients)
