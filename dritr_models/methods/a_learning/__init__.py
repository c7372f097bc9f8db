"""Robust A-learning (Xiao, Zhang and Lu 2019)."""
