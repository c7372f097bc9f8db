"""Losses, problem records, worst-case risk and errors. NumPy and SciPy only."""
