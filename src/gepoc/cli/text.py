"""What `gepoc estimate`, `replay` and `calibrate` share: options and tables."""

import argparse
import math
from collections.abc import Mapping, Sequence

from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.registry import METHODS


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{method.default_width} for {name}" for name, method in METHODS.items())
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


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None or math.isnan(share) else f"{100 * share:.{digits}f}"


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Padded, so that it reads as well in a terminal. Columns of nothing but `-` are left out."""
    titles = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    lines = [titles, *([row[title] for title in titles] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
