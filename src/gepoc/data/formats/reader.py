"""The interface of every file format, and what reading a file gives."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gepoc.errors import GepocError

AIR_HU = -1000.0
WHITE = 65535
NO_HOUNSFIELD_UNITS = "not a DICOM, NIfTI or NRRD file, so it has no Hounsfield units"
UNREAD_VOLUME = "volume in a format that is not read, such as MetaImage"
AN_ARCHIVE = "an archive, which may hold patients; unpack it, and move it away"
MASK = "mask"
NO_PLACE = "it does not say where it lies in space"
# Raise it whenever a file's header would be read in another way: headers are cached.
HEADER_VERSION = 8


class Units(StrEnum):
    HOUNSFIELD = "hounsfield"  # CT, which data.window applies to
    GREY = "grey"  # a picture that came windowed, from 0 to `WHITE`


class Place(NamedTuple):
    """Where a frame lies in its scan."""

    instance: int | None = None
    plane: str | None = None
    position: float | None = None  # in mm along the plane's normal; axial: toward the head


class Grid(NamedTuple):
    """Where a frame's pixels lie, in mm toward the patient's left, back and head."""

    corner: np.ndarray  # the centre of the first pixel
    down: np.ndarray  # from one row to the next
    across: np.ndarray
    rows: int
    columns: int


class Header(NamedTuple):
    """What is known of a file without decoding it. None is what the file does not say."""

    # Why it is no slice, in words fit for a report.
    reason: str | None = None
    # Why it cannot be read, although it should be a slice.
    problem: str | None = None
    format: str | None = None
    units: Units | None = None
    patient_id: str | None = None
    study: str | None = None
    accession: str | None = None
    series: str | None = None
    series_number: str | None = None
    uid: str | None = None
    vendor: str | None = None
    thickness: str | None = None
    kernel: str | None = None
    posture: str | None = None  # such as supine
    sex: str | None = None
    age: float | None = None  # in years
    burned_in: bool = False
    # Where in the file its reader can start to decode.
    offset: int = 0
    # A checksum of some of its HU, which copies share, if that can be had without decoding.
    probe: int | None = None
    frames: tuple[Place, ...] = (Place(),)
    # Whether it is a whole scan without tags, which can only be decoded at once.
    is_volume: bool = False
    # The file that holds its voxels, if that is another.
    data_file: str | None = None
    is_mask: bool = False
    # The FrameOfReferenceUID, and the series that a mask says it was drawn on.
    space: str | None = None
    drawn_on: str | None = None


class Frame(NamedTuple):
    """One decoded slice."""

    # float32 (rows, columns) in HU, or uint16 (rows, columns) or (rows, columns, 3) of a picture.
    # A picture's signed or 32-bit values, which have no white, come as float32 too.
    pixels: np.ndarray
    units: Units
    # A pixel's height over its width.
    aspect: float = 1.0
    # What was added to the stored values, and where the file declares that nothing was scanned.
    intercept: float = 0.0
    padding: np.ndarray | None = None
    # Why its values are not in its units, if that shows in its file as a whole.
    fault: str | None = None

    def digest(self) -> str:
        """Equal digests give equal model inputs, under any preprocessing."""
        fingerprint = hashlib.sha256(f"{self.pixels.shape}{self.aspect}".encode())
        fingerprint.update(np.ascontiguousarray(self.pixels).data)
        return fingerprint.hexdigest()[:32]


class Reader(ABC):
    """A family of formats. It may raise anything on a damaged file, and need not name the file."""

    names: tuple[str, ...]
    # A file with such a suffix that no reader recognises is damaged, rather than clutter.
    suffixes: tuple[str, ...]

    @abstractmethod
    def recognises(self, start: bytes) -> bool:
        """Whether a file that begins with these bytes is its own."""

    @abstractmethod
    def header(self, path: Path) -> Header: ...

    @abstractmethod
    def frames(self, path: Path, numbers: Sequence[int], offset: int) -> Iterator[Frame]:
        """Decode these frames, counted from 0. `offset` is the header's, or 0."""

    def volume(self, path: Path) -> Iterator[Frame]:
        """All the file's frames, in Hounsfield units."""
        raise GepocError(NO_HOUNSFIELD_UNITS)

    def grids(self, path: Path) -> list[Grid]:
        """One for each frame."""
        raise GepocError(NO_PLACE)
