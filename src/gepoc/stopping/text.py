"""What `gepoc estimate`, `replay` and `calibrate` share: options, counts as text, and tables."""

import argparse
import math
import re
from collections.abc import Mapping, Sequence

from gepoc.errors import GepocError
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.counts import FoldCounts
from gepoc.stopping.rule import DEFAULT_WIDTHS

# 108 or 108.0, but not 1.000 or 1,000, which could be one or a thousand.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)([.,]00?)?")


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{width} for {method}" for method, width in DEFAULT_WIDTHS.items())
    parser.add_argument(
        "--max-width", type=float, help=f"stop at a range this narrow (default: {defaults})"
    )
    parser.add_argument(
        "--confidence",
        type=float,
        default=CONFIDENCE,
        help="of the predictive range (default: %(default)s)",
    )
    parser.add_argument(
        "--target", type=float, help="also stop once the range is wholly above or below this"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, on the scale of 0 to 1")


def parse_counts(correct: str, total: str, where: str) -> FoldCounts:
    counts = []
    for text in (correct, total):
        match = _WHOLE_NUMBER.fullmatch(text.strip())
        if not match:
            raise GepocError(
                f"{where}: {text!r} is not a count. "
                "Give whole numbers of items, without thousands separators."
            )
        counts.append(int(match[1]))
    return FoldCounts.at(where, counts[0], counts[1])


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None or math.isnan(share) else f"{100 * share:.{digits}f}"


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Padded, so that it reads as well in a terminal. Columns of nothing but `-` are left out."""
    titles = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    lines = [titles, *([row[title] for title in titles] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
