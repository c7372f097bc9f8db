"""scikit-learn classes: parameters and docstrings, and no numerics."""
