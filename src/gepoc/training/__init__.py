"""Fitting one fold. Knows nothing of other folds."""
