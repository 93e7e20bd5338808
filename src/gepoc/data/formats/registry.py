"""Recognises files by their content, and reads them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gepoc.data.formats import dicom_header as dicom
from gepoc.data.formats import hounsfield, pictures
from gepoc.data.formats.reader import Frame, Header
from gepoc.errors import GepocError

IMAGE_SUFFIXES = {".dcm", ".dicom", ".ima", ".png", ".tif", ".tiff", ".jpg", ".jpeg"}
# Without a preamble, DICOM starts with a tag of group 2 or 8, in either byte order.
FIRST_GROUPS = (b"\x02\0", b"\x08\0", b"\0\x08")
NOT_AN_IMAGE = "not a DICOM, PNG, TIFF or JPEG file"


def read_ct(path: Path | str) -> np.ndarray:
    """Read a DICOM CT file as float32 Hounsfield units, shaped (frames, rows, columns).

    Padding comes back as air, -1000. Raises `GepocError` if the HU cannot be known.
    """
    try:
        with _explained():
            if _format(Path(path)) != "dicom":
                raise GepocError("not a DICOM file, so it has no Hounsfield units")
            dataset, _ = dicom.open_dicom(Path(path), pixels=True)
            reason = dicom.why_no_slice(dataset)
            if reason not in ("", "localizer"):
                raise GepocError(f"not a CT slice ({reason})")
            count = dicom.check_decodable(dataset)
            volume = np.empty((count, dataset.Rows, dataset.Columns), np.float32)
            for position, frame in enumerate(hounsfield.decode(dataset, range(count))):
                volume[position] = frame.pixels
            return volume
    except GepocError as error:
        raise GepocError(f"{path}: {error}") from error


def read_header(path: Path) -> Header:
    """Never raises: what is wrong with the file is in the result."""
    try:
        with _explained():
            kind = _format(path)
            if kind:
                return dicom.read_header(path) if kind == "dicom" else pictures.read_header(path)
            # Exports have no suffix, or a UID for a name; a failed copy leaves nothing, or zeros.
            blank_export = not re.search("[a-zA-Z]", path.suffix) and not any(_start(path)[:128])
            if path.suffix.lower() in IMAGE_SUFFIXES or blank_export:
                raise GepocError("damaged: it is empty, or does not start like an image")
            return Header(reason=NOT_AN_IMAGE)
    except GepocError as error:
        return Header(problem=str(error))


def read_frames(path: Path, frames: Sequence[int], pixel_tags_at: int) -> Iterator[Frame]:
    """Decode the given frames. Errors leave it to the caller to name the file."""
    with _explained():
        if _format(path) == "picture":
            yield from pictures.decode(path, frames)
        else:
            dataset = dicom.open_pixels(path, pixel_tags_at)
            dicom.check_decodable(dataset)
            yield from hounsfield.decode(dataset, frames)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def _format(path: Path) -> str | None:
    start = _start(path)
    # DICM comes first: a DICOM file's preamble may be a TIFF header.
    if start[128:] == b"DICM":
        return "dicom"
    if start.startswith(pictures.SIGNATURES):
        return "picture"
    return "dicom" if start.startswith(FIRST_GROUPS) else None


@contextmanager
def _explained() -> Iterator[None]:
    """Decoders raise errors of every type on a damaged file, and warn of harmless quirks."""
    try:
        # The warnings quote tag values too, which must not reach a log.
        with warnings.catch_warnings(action="ignore"):
            yield
    except (GepocError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise GepocError(f"unreadable: {error.strerror}") from error
        raise GepocError(f"truncated or damaged: {' '.join(str(error).split())[:200]}") from error
