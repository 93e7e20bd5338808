"""Sizes past which a header is taken to be wrong, checked before any pixel is allocated."""

from gepoc.errors import GepocError

MAX_SIDE = 8192
MAX_FRAMES = 20_000
MAX_PIXELS = 2**32


def check_size(frames: int, rows: int, columns: int) -> None:
    if min(frames, rows, columns) < 1:
        raise GepocError("damaged: its header gives an image with no pixels")
    if max(rows, columns) > MAX_SIDE or frames > MAX_FRAMES or frames * rows * columns > MAX_PIXELS:
        raise GepocError(
            f"too large: {frames:,} frame(s) of {rows} x {columns}; the limits are {MAX_SIDE} "
            f"pixels a side, {MAX_FRAMES:,} frames and {MAX_PIXELS:,} pixels a file"
        )
