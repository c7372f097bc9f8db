"""Thin scikit-learn classes over the formulations."""
