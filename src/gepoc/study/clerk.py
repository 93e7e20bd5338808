"""Does a study's writing on a thread of its own, while the next fold trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

Chore = Callable[[], object]


class Clerk:
    """Chores are done in order, and none after one that has failed.

    So the disk passes through the same states as without it, only later.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "clerk")
        self._last: Future[None] | None = None

    def later(self, chore: Chore) -> None:
        earlier = self._last

        def in_turn() -> None:
            if earlier:
                earlier.result()
            chore()

        self._last = self._thread.submit(in_turn)

    def soon(self, chore: Chore) -> None:
        """At once, unless others are waiting."""
        if self._last and not self._last.done():
            self.later(chore)
        else:
            self.wait()
            chore()

    def wait(self) -> None:
        """Until all is done. Raises what a chore has raised."""
        if self._last:
            self._last.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()
