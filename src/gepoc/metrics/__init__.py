"""Labels and probabilities in, figures out. No files and no torch."""
