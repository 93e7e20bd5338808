"""Networks, and fitting one fold. Knows nothing of other folds."""
