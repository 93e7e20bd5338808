"""From labelled files to slices, samples and their split."""
