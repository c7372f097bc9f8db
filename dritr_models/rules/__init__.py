"""Fitted rules: what is saved, printed and applied."""
