"""Figures and HTML pages, built from stored results."""
