"""The reader of NRRD, with its voxels attached or detached, and of 3D Slicer's segmentations."""

import io
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gepoc.data.formats.volumes import Segment, Volume, VolumeReader, without_spare_axes
from gepoc.data.formats.voxels import Voxels
from gepoc.errors import GepocError

ENCODINGS: dict[str, Any] = {
    "raw": None,
    **dict.fromkeys(("gzip", "gz"), "gzip"),
    **dict.fromkeys(("bzip2", "bz2"), "bzip2"),
}
# The signs that turn each space into DICOM's. The others say nothing of the patient.
SPACES = {"lps": (1, 1, 1), "ras": (-1, -1, 1), "las": (1, -1, 1)}
MM_PER_UNIT = {"m": 1000, "cm": 10, "um": 0.001}
SAVE_AGAIN = "save it again as one .nrrd file, raw or with gzip"


class NrrdReader(VolumeReader):
    names, suffixes = ("NRRD",), (".nrrd", ".nhdr")

    def recognises(self, start: bytes) -> bool:
        return start.startswith(b"NRRD000")

    def describe(self, path: Path) -> Volume:
        import nrrd

        # pynrrd would drop what is not ASCII from the segments' names.
        with path.open("rb") as file:
            lines = [line.decode(errors="replace") for line in takewhile(bytes.strip, file)]
            end = file.tell()
        header: dict[str, Any] = nrrd.read_header(lines)
        voxels, segments = _voxels(header, path, end), _segments(header)
        directions = [
            None if row is None or np.isnan(row).all() else row
            for row in header.get("space directions", [])
        ]
        others = [axis for axis, row in enumerate(directions) if row is None]
        affine = _affine(header, [row for row in directions if row is not None])
        if len(others) == 1 and (segments or header["sizes"][others[0]] == 1):
            voxels = replace(voxels, shape=tuple(header["sizes"].tolist()))
            return Volume(voxels, affine, segments, others[0])
        return Volume(voxels, affine, segments)


def _voxels(header: dict[str, Any], path: Path, start: int) -> Voxels:
    def field(name: str, default: Any) -> Any:
        return header.get(name, header.get(name.replace(" ", ""), default))

    if (encoding := header["encoding"].lower()) not in ENCODINGS:
        raise GepocError(f"its voxels are encoded as {encoding}; {SAVE_AGAIN}")
    if name := field("data file", None):
        if re.match(r"LIST\b|\S*%\d*d\S* -?\d", name):
            raise GepocError(f"its voxels are spread over several files; {SAVE_AGAIN}")
        path, start = path.parent / name, 0
    skip, compression = field("byte skip", 0), ENCODINGS[encoding]
    if field("line skip", 0) or (skip < 0 and compression):
        raise GepocError(f"its voxels are embedded in another file; {SAVE_AGAIN}")
    voxels = Voxels(path, without_spare_axes(header["sizes"]), _dtype(header), compression, start)
    if skip < 0 and path.is_file():  # the voxels end the file
        skip = path.stat().st_size - start - voxels.nbytes
    return replace(voxels, skip=max(skip, 0))


def _dtype(header: dict[str, Any]) -> np.dtype:
    """That of one voxel as pynrrd reads it. It would decompress a whole file without limit."""
    import nrrd

    one_voxel: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    one_voxel |= {"dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    return nrrd.read_data(one_voxel, io.BytesIO(bytes(8))).dtype


def _affine(header: dict[str, Any], directions: list[np.ndarray]) -> np.ndarray | None:
    space = header.get("space", "").lower()
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space
    if initials[:3] not in SPACES or len(directions) < 3:
        return None
    origin = header.get("space origin", np.zeros(3))
    scale = MM_PER_UNIT.get(header.get("space units", ["mm"])[0], 1)
    columns = np.array([*directions[:3], origin])[:, :3] * SPACES[initials[:3]] * scale
    return np.vstack([columns.T, [0, 0, 0, 1]])


def _segments(header: dict[str, Any]) -> tuple[Segment, ...] | None:
    numbers = [
        int(found[1]) for key in header if (found := re.fullmatch(r"Segment(\d+)_Name", key))
    ]
    if not numbers:
        return () if any(key.startswith("Segmentation_") for key in header) else None
    # Before Slicer 4.11, each segment was a layer of its own.
    return tuple(
        Segment(
            header[f"Segment{number}_Name"],
            int(header.get(f"Segment{number}_LabelValue", 1)),
            int(header.get(f"Segment{number}_Layer", number if header["dimension"] > 3 else 0)),
        )
        for number in numbers
    )
