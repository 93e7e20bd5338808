"""Recognises files by their content, and hands each to its reader."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gepoc.data.formats import dicom, nifti, nrrd, pictures
from gepoc.data.formats.reader import (
    AN_ARCHIVE,
    NO_HOUNSFIELD_UNITS,
    UNREAD_VOLUME,
    Frame,
    Header,
    Reader,
)
from gepoc.data.formats.values import Values
from gepoc.errors import GepocError

# The first that recognises a file reads it. A DICOM file's preamble may be a TIFF header.
READERS: tuple[Reader, ...] = (
    dicom.DicomReader(),
    nifti.NiftiReader(),
    nrrd.NrrdReader(),
    pictures.PictureReader(),
)
# How much of a file's start the readers are shown.
START_BYTES = 512
VOLUMES = (".mha", ".mhd", ".mgz", ".mnc")
# Zip, 7z, RAR, gzip, bzip2, xz, Zstandard and tar.
ARCHIVE = re.compile(
    rb"PK\x03\x04|7z\xbc\xaf|Rar!|\x1f\x8b|BZh\d|\xfd7zXZ|\(\xb5/\xfd|.{257}ustar", re.S
)
# These are archives inside, but hold no images.
DOCUMENTS = re.compile(r"\.((doc|xls|ppt)[xmb]|od[tsp]|numbers|pages|(csv|tsv|txt|json|log)\.\w+)$")


def read_ct(path: Path | str, *, check_values: bool = True) -> np.ndarray:
    """Read a DICOM, NIfTI or NRRD file as float32 Hounsfield units: (frames, rows, columns).

    A volume gives its axial slices from feet to head, each as DICOM stores a supine one.
    Padding comes back as air, -1000. Raises `GepocError` if the HU cannot be known, or, with
    `check_values`, if the values show that the header is wrong about them.
    """

    def pixels(frame: Frame) -> np.ndarray:
        if check_values and (fault := Values(frame).fault()):
            raise GepocError(f"{fault}; check_values=False reads it as it is")
        return frame.pixels

    try:
        with explained():
            if reader := _reader(Path(path)):
                return np.stack([pixels(frame) for frame in reader.volume(Path(path))])
            raise GepocError(NO_HOUNSFIELD_UNITS)
    except GepocError as error:
        raise GepocError(f"{path}: {error}") from error


def read_header(path: Path) -> Header:
    """Never raises: what is wrong with the file is in the result."""
    try:
        with explained():
            if reader := _reader(path):
                return reader.header(path)
            name = path.name.lower()
            if name.endswith(VOLUMES):
                return Header(reason=UNREAD_VOLUME)
            is_packed = ARCHIVE.match(_start(path)) and not DOCUMENTS.search(name)
            if name.endswith(".iso") or (is_packed and not name.endswith(".nii.gz")):
                raise GepocError(AN_ARCHIVE)
            # Exports have no suffix, or a UID for a name; a failed copy leaves nothing, or zeros.
            blank_export = not re.search("[a-zA-Z]", path.suffix) and not any(_start(path)[:128])
            if blank_export or any(name.endswith(r.suffixes) for r in READERS):
                raise GepocError("damaged: it is empty, or does not start like an image")
            return Header(reason=_not_an_image())
    except GepocError as error:
        return Header(problem=str(error))


def read_frames(path: Path, numbers: Sequence[int], offset: int) -> Iterator[Frame]:
    """Decode the given frames. Errors leave it to the caller to name the file."""
    with explained():
        yield from reader_of(path).frames(path, numbers, offset)


def reader_of(path: Path) -> Reader:
    if not (reader := _reader(path)):
        raise GepocError(_not_an_image())
    return reader


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)


def _reader(path: Path) -> Reader | None:
    start = _start(path)
    return next((reader for reader in READERS if reader.recognises(start)), None)


def _not_an_image() -> str:
    *others, last = (name for reader in READERS for name in reader.names)
    return f"not a {', '.join(others)} or {last} file"


@contextmanager
def explained() -> Iterator[None]:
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
