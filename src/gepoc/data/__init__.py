"""From image files and labels to a checked, split and cached cohort."""
