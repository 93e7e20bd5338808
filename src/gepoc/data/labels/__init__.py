"""Class folders and label tables, behind the same label interface."""
