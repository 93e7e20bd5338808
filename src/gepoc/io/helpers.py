"""Helper processes, which do their imports while this one does its own, and later share its calls.

They are tied to it by pipes alone: they end when it does, and it does the work of one that fails.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

_running: list["_Helper"] = []


@contextmanager
def helpers(most: int, imports: Sequence[str]) -> Iterator[None]:
    """Within the block, `share_out` has a helper for each spare core, up to `most`."""
    from joblib import cpu_count  # which heeds containers' and schedulers' limits

    with ExitStack() as stack:
        stack.callback(_running.clear)
        for _ in range(min(most, cpu_count() - 1)):
            _running.append(helper := _Helper(imports))
            stack.callback(helper.stop)
        yield


def share_out[Result](calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Their results, in order. The calls can be pickled, and it does no harm to repeat them."""
    hands = len(_running) + 1
    own, *shares = (calls[hand::hands] for hand in range(hands))
    for helper, share in zip(_running, shares, strict=True):
        helper.begin(share)
    try:
        results = [_call_each(own)]
    finally:  # or the answers would be taken for those to the next calls
        answers = [helper.answer() for helper in _running]
    for share, answer in zip(shares, answers, strict=True):
        results.append(_call_each(share) if answer is None else answer)
    return [results[number % hands][number // hands] for number in range(len(calls))]


def _call_each[Result](calls: Sequence[Callable[[], Result]]) -> list[Result]:
    return [call() for call in calls]


class _Helper:
    def __init__(self, imports: Sequence[str]) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # an error shows when its call is repeated here
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def begin(self, calls: Sequence[Callable[[], object]]) -> None:
        with suppress(OSError):
            self._process.stdin.write(pickle.dumps(calls))
            self._process.stdin.flush()

    def answer(self) -> list[Any] | None:
        """None if it has ended."""
        with suppress(EOFError, pickle.UnpicklingError):
            return list(pickle.load(self._process.stdout))
        return None

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def _serve(imports: Sequence[str]) -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # so that nothing printed gets among them
        for name in imports:
            import_module(name)
        while True:  # until the pipe's end raises EOFError
            pickle.dump(_call_each(pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1:])
