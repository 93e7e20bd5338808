"""Collects what the checks find, so that the user gets all of it at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from gepoc.errors import GepocError

MOST_EXAMPLES = 20


class LeftOut(NamedTuple):
    path: str
    reason: str
    same_as: str


@dataclass(frozen=True)
class Remarks:
    """What the checks have to say of a cohort that passed them."""

    # These two go into reports, so they name no patient, UID or path.
    left_out: dict[str, int]
    warnings: tuple[str, ...]
    # For the user's eyes only, and not stored with a run.
    left_out_files: tuple[LeftOut, ...] = ()


class Checks:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.left_out: Counter[str] = Counter()
        self._left_out_files: list[LeftOut] = []
        self._bad_files: dict[str, str] = {}

    def problem(
        self, sentence: str, examples: Iterable[str] | None = None, most: int = MOST_EXAMPLES
    ) -> None:
        """Note a problem; with `examples`, only if there are any."""
        if examples is None:
            self.problems.append(sentence)
        elif lines := list(dict.fromkeys(examples)):
            if len(lines) > most:
                lines[most:] = [f"and {len(lines) - most:,} more"]
            self.problems.append("\n    ".join([sentence, *lines]))

    def bad_files(self, problems: Mapping[str, str]) -> None:
        self._bad_files.update(problems)

    def leave_out(self, path: str, reason: str, same_as: str = "") -> None:
        self._left_out_files.append(LeftOut(path, reason, same_as))
        self.left_out[reason] += 1

    def take_back(self, paths: Iterable[str]) -> None:
        """These were left out, and are used after all. A path comes once for each frame."""
        used, still_out = Counter(paths), []
        for file in self._left_out_files:
            if used[file.path]:
                used[file.path] -= 1
                self.left_out[file.reason] -= 1
            else:
                still_out.append(file)
        self._left_out_files = still_out

    @property
    def failed(self) -> bool:
        return bool(self.problems or self._bad_files)

    def raise_problems(self) -> None:
        problems = list(self.problems)
        if self._bad_files:
            lines = [f"{path}: {problem}" for path, problem in sorted(self._bad_files.items())]
            problems.append("\n    ".join(["Replace or remove these files:", *lines]))
        if len(problems) > 1:
            raise GepocError("\n- ".join([f"The data has {len(problems)} problems.", *problems]))
        if problems:
            raise GepocError(problems[0])

    def remarks(self) -> Remarks:
        left_out = dict(sorted((+self.left_out).items()))
        return Remarks(left_out, tuple(self.warnings), tuple(sorted(self._left_out_files)))


def listing(counts: Mapping[Any, int] | pd.Series) -> str:
    """Such as `normal 12, appendicitis 9`."""
    items = [f"{name} {count:,}" for name, count in counts.items()]
    return ", ".join(items[:MOST_EXAMPLES]) + (", ..." if len(items) > MOST_EXAMPLES else "")
