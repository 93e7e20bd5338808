"""Backbones, their starting weights and freezing."""
