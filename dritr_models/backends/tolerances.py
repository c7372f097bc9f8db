"""The tolerances by which answers are asked for and judged. All are relative, in scaled units."""

ROUNDING = 1e-12
"""A difference below this share of its terms comes from floating point."""
NOISE = 1e-9
"""A value this small from a well-scaled solve or factorisation is zero."""

BARRIER_GAP = 1e-10
"""Asked of interior-point methods on a QP, whose coefficients err by the root of the gap."""
SEARCH_GAP = 1e-8
"""Asked of integer searches. Their usual 1e-4 is wider than `PROVEN` accepts."""

FEASIBILITY = 2e-6
"""The largest breach of a constraint: twice the 1e-6 that solvers allow themselves."""
OPTIMALITY = 1e-6
"""The largest gap to a bound that is worked out here, or to an instance's reference."""
PROVEN = 1e-5
"""The largest gap to a solver's own bound, which rests on rows and integers met to 1e-6."""
CLEARLY_WORSE = 1e-4
"""An answer this far above its own start is a solver's failure, which no tolerance explains."""
ROUNDED_FEASIBILITY = 2e-4
"""The largest breach once integers are rounded, since a big-M multiplies their tolerance."""
