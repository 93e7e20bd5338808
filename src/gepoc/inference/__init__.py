"""Using a finished run's model: prediction, external tests and export."""
