"""Cross-fitted propensity, outcome and effect models."""
