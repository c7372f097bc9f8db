"""Orchestration: choosing solvers, checking their answers, condensing, and BSUM."""
