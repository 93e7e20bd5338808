"""The error that users are meant to read."""


class GepocError(ValueError):
    """Bad input or settings. Commands print the message alone, with no traceback."""
