"""Plumbing: atomic writes, tables, the array cache and the process pool."""
