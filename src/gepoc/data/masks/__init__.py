"""Reads masks, finds their scans and measures what they mark on each slice."""
