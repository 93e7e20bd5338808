"""The loop over candidates and folds, and where the folds are trained."""
