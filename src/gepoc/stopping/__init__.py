"""Fold counts in, a range and a decision out. No torch, Hydra or files."""
