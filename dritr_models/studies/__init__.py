"""The papers' simulation designs, and the studies that run on them."""

STUDIES = {
    "mean-shift": "shifts",
    "mixture": "shifts",
    "study-1": "regressions",
    "study-2": "regressions",
    "marginal-quantile": "regressions",
    "toys": "toys",
    "actg175-a-learning": "actg175",
    "actg175-dr": "actg175",
}
"""Each study's name, and the module that defines it."""
