"""Metrics from fold records, and using a finished run's model."""
