"""The run folder: what is stored, and how it is read back."""
