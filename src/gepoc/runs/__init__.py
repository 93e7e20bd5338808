"""The cross-validation loop, the run folder and the executors."""
