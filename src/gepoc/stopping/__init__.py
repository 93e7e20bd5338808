"""Fold counts in, a range and a decision out. No torch, Hydra or files."""

# Here, so that `gepoc status` can name a method without importing SciPy.
METHOD_NAMES = {"gepoc": "G-EPOC", "predictive": "predictive"}
