"""Budgets and rate gaps, for any method."""
