"""The error that users are meant to read."""


class GepocError(ValueError):
    """Bad input or settings. Commands print the message alone, with no traceback."""


class Damaged(GepocError):
    """A file of a run that training can make again."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.fault}. Run the same train command again, which repairs it"


class Unavailable(GepocError):
    """What a run needs is busy or gone. That says nothing about the run, so a race ends on it."""


class OutOfMemory(Unavailable):
    """Other programs may have taken it."""
