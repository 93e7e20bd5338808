"""The reader of NIfTI 1 and 2, in one file or as a pair of .hdr and .img."""

import gzip
import logging
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gepoc.data.formats.volumes import Volume, VolumeReader, is_usable, without_spare_axes
from gepoc.data.formats.voxels import Voxels
from gepoc.errors import GepocError

GZIP = b"\x1f\x8b"
# A header starts with its own length, in either byte order.
NIFTI_1, NIFTI_2 = 348, 540
LENGTHS = {n.to_bytes(4, order): n for n in (NIFTI_1, NIFTI_2) for order in ("little", "big")}
MM_PER_UNIT = {1: 1000, 3: 0.001}
LABEL_INTENT = 1002
RAS_TO_LPS = np.array([[-1], [-1], [1]])


class NiftiReader(VolumeReader):
    names, suffixes = ("NIfTI",), (".nii", ".nii.gz")

    def recognises(self, start: bytes) -> bool:
        if start.startswith(GZIP):
            with suppress(zlib.error):
                start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, 4)
        return start[:4] in LENGTHS

    def describe(self, path: Path) -> Volume:
        header = _header(path)
        if not header["magic"].item().startswith((b"n+", b"ni")):
            raise GepocError("an Analyze file, which has no orientation; convert it again to NIfTI")
        data = path if header["magic"].item().startswith(b"n+") else _image_beside(path)
        slope, intercept = header.get_slope_inter()
        voxels = Voxels(
            data,
            without_spare_axes(header.get_data_shape()),
            header.get_data_dtype(),
            "gzip" if data.is_file() and _is_gzip(data) else None,
            skip=max(header.get_data_offset(), header.single_vox_offset if data == path else 0),
            slope=slope or 1.0,
            intercept=intercept or 0.0,
        )
        is_mask = header["intent_code"] == LABEL_INTENT
        return Volume(voxels, _affine(header), () if is_mask else None)


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP


def _header(path: Path) -> Any:
    from nibabel import Nifti1Header, Nifti2Header

    with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
        start = file.read(NIFTI_2)
    length = LENGTHS[start[:4]]
    header = (Nifti1Header if length == NIFTI_1 else Nifti2Header)(start[:length], check=False)
    # Mends common quirks, such as a qfac of 0, without printing them.
    header.check_fix(logging.Logger(__name__, logging.CRITICAL), error_level=logging.CRITICAL)
    return header


def _image_beside(path: Path) -> Path:
    plain = path.with_name(re.sub(r"(?i)\.hdr(\.gz)?$", "", path.name) + ".img")
    packed = plain.with_name(f"{plain.name}.gz")
    return packed if packed.exists() and not plain.exists() else plain


def _affine(header: Any) -> np.ndarray | None:
    """The sform goes first, as in nibabel: only it can hold a gantry's tilt."""
    for form in (header.get_sform, header.get_qform):
        if is_usable(affine := form(coded=True)[0]):
            affine[:3] *= RAS_TO_LPS * MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1)
            return affine
    return None
