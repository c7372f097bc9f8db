"""Choosing the rule for a target population, from a small sample of it."""
