"""What reading a file gives, whatever its format."""

import hashlib
from typing import NamedTuple

import numpy as np

AIR_HU = -1000.0
WHITE = 65535


class Header(NamedTuple):
    """What is known of a file without decoding it."""

    # Why it is no CT slice, in words fit for a report; empty for a slice.
    reason: str = ""
    # Why it cannot be read, although it should be a slice.
    problem: str = ""
    format: str = ""
    patient: str = ""
    study: str = ""
    series: str = ""
    series_number: str = ""
    uid: str = ""
    vendor: str = ""
    thickness: str = ""
    kernel: str = ""
    burned_in: bool = False
    # Where in the file the tags that describe the pixels start; 0 if unknown.
    pixel_tags_at: int = 0
    # Per frame: its instance number, its plane ("" if unknown) and its position along the normal.
    frames: tuple[tuple[int | None, str, float | None], ...] = ((None, "", None),)


class Frame(NamedTuple):
    """One decoded slice."""

    # float32 (rows, columns) in HU, or uint16 (rows, columns) or (rows, columns, 3) of a picture.
    pixels: np.ndarray
    # A pixel's height over its width.
    aspect: float = 1.0

    @property
    def in_hounsfield_units(self) -> bool:
        return self.pixels.dtype == np.float32

    def digest(self) -> str:
        """Equal digests give equal model inputs, under any preprocessing."""
        fingerprint = hashlib.sha256(f"{self.pixels.shape}{self.aspect}".encode())
        fingerprint.update(np.ascontiguousarray(self.pixels).data)
        return fingerprint.hexdigest()[:32]
