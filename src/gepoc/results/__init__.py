"""Figures and tables, as functions of a run's fold records."""
