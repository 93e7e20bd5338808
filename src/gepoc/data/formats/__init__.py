"""Image files, each format behind the same reader interface."""
