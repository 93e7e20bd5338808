"""Sizes past which a header is taken to be wrong, checked before any pixel is allocated."""

import math
from collections.abc import Sequence

from gepoc.errors import GepocError

MAX_SIDE = 8192
MAX_FRAMES = 20_000
MAX_PIXELS = 2**32
# A volume is held in memory as a whole.
MAX_VOXELS = 2**31


def check_size(frames: int, rows: int, columns: int) -> None:
    if min(frames, rows, columns) < 1:
        raise GepocError("damaged: its header gives an image with no pixels")
    if max(rows, columns) > MAX_SIDE or frames > MAX_FRAMES or frames * rows * columns > MAX_PIXELS:
        raise GepocError(
            f"too large: {frames:,} frame(s) of {rows} x {columns}; the limits are {MAX_SIDE} "
            f"pixels a side, {MAX_FRAMES:,} frames and {MAX_PIXELS:,} pixels a file"
        )


def check_volume_size(shape: Sequence[int]) -> None:
    if min(shape) < 1:
        raise GepocError("damaged: its header gives a volume with no voxels")
    if max(shape) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise GepocError(
            f"too large: {' x '.join(map(str, shape))}; the limits are {MAX_SIDE} voxels a side "
            f"and {MAX_VOXELS:,} in all"
        )
