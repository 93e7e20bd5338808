"""Collects what the checks find, so that the user gets all of it at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gepoc.errors import GepocError

MOST_EXAMPLES = 20


class Checks:
    def __init__(self) -> None:
        self.problems: list[str] = []
        # Warnings and reasons go into reports, so they name no patient, UID or path.
        self.warnings: list[str] = []
        self.left_out: Counter[str] = Counter()
        self._left_out_files: list[tuple[str, str, str]] = []
        self._bad_files: dict[str, str] = {}

    def problem(self, sentence: str, examples: Iterable[str] | None = None) -> None:
        """Note a problem; with `examples`, only if there are any."""
        if examples is None:
            self.problems.append(sentence)
        elif lines := list(dict.fromkeys(examples)):
            if len(lines) > MOST_EXAMPLES:
                lines[MOST_EXAMPLES:] = [f"and {len(lines) - MOST_EXAMPLES:,} more"]
            self.problems.append("\n    ".join([sentence, *lines]))

    def bad_files(self, problems: Mapping[str, str]) -> None:
        self._bad_files.update(problems)

    def leave_out(self, slices: pd.DataFrame) -> None:
        """Count rows of `path` and `reason`, which may say what they are the `same_as`."""
        details = slices.reindex(columns=["path", "reason", "same_as"], fill_value="")
        self._left_out_files += details.itertuples(index=False, name=None)
        self.left_out.update(slices["reason"].tolist())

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

    def for_cohort(self) -> dict[str, Any]:
        return {
            "left_out": dict(sorted((+self.left_out).items())),
            "warnings": tuple(self.warnings),
            "left_out_files": pd.DataFrame(
                sorted(self._left_out_files), columns=["path", "reason", "same_as"], dtype=object
            ),
        }


def listing(counts: Mapping[Any, int] | pd.Series) -> str:
    """Such as `normal 12, appendicitis 9`."""
    items = [f"{name} {count:,}" for name, count in counts.items()]
    return ", ".join(items[:MOST_EXAMPLES]) + (", ..." if len(items) > MOST_EXAMPLES else "")
