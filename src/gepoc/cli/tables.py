"""Tables for the terminal. Quick to import."""

import math
from collections.abc import Mapping, Sequence


def points(share: float | None, digits: int = 1) -> str:
    return "-" if share is None or math.isnan(share) else f"{100 * share:.{digits}f}"


def markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Padded, so that it reads as well in a terminal. Columns of nothing but `-` are left out."""
    titles = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    lines = [titles, *([row[title] for title in titles] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))
