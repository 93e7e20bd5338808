"""Makes sense of DICOM headers: what a file is, where its frames lie, and how they map to HU."""

import math
import os
import re
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial
from pydicom.multival import MultiValue
from pydicom.pixels import get_decoder

from gepoc.data.formats.limits import check_size
from gepoc.data.formats.reader import Header, Place, Units
from gepoc.errors import GepocError

# By the patient axis that the slice's normal is closest to.
PLANES = ("sagittal", "coronal", "axial")
SCREEN_TYPES = ("SCREEN SAVE", "DOSE", "CT_SOM5 PROT")
# Spectral maps, such as iodine density, are stored as CT images.
OTHER_UNITS = {"MGML", "Z_EFF", "ED", "EDW", "PCT", "OD"}
# What follows "head first" or "feet first" in PatientPosition.
POSTURES = {"S": "supine", "P": "prone", "DL": "on the left side", "DR": "on the right side"}
SEXES = {"F": "female", "M": "male", "O": "other"}
PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52, "D": 365}
NOT_CT = "DICOM image that is not CT"
# The first of the tags that describe the pixels, and how it starts in a little-endian file.
SAMPLES_PER_PIXEL, SAMPLES_PER_PIXEL_BYTES = 0x00280002, b"\x28\0\x02\0"


def open_dicom(path: Path, *, pixels: bool) -> tuple[Dataset, int]:
    """The data set, and the number of bytes in the file that were not read."""
    with path.open("rb") as file:
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=not pixels)
        return _with_syntax(dataset), os.fstat(file.fileno()).st_size - file.tell()


def open_pixels(path: Path, offset: int) -> Dataset:
    """Enough of the data set to decode it. Parsing the tags before would double the time."""
    with path.open("rb") as file:
        file.seek(offset)
        if not offset or file.read(4) != SAMPLES_PER_PIXEL_BYTES:
            return open_dicom(path, pixels=True)[0]
        file.seek(0)
        start = read_partial(file, stop_when=lambda *_: True, force=True)
        file.seek(offset)
        dataset = read_dataset(file, bool(start.original_encoding[0]), is_little_endian=True)
    dataset.file_meta = start.file_meta
    return _with_syntax(dataset)


def _pixel_tags_offset(dataset: Dataset) -> int:
    # In the file's own order, so that no tag that decoding needs can lie before the result.
    first = next((tag for tag in dataset.keys() if int(tag) >= SAMPLES_PER_PIXEL), None)  # noqa: SIM118
    if first != SAMPLES_PER_PIXEL or dataset.file_meta.TransferSyntaxUID.is_deflated:
        return 0
    element = dataset.get_item(SAMPLES_PER_PIXEL)
    value_at = element.value_tell if isinstance(element, RawDataElement) else element.file_tell
    return value_at - 8 if value_at else 0


def _with_syntax(dataset: Dataset) -> Dataset:
    if "TransferSyntaxUID" not in dataset.file_meta:
        # A bare data set cannot be compressed, and pydicom has seen how it is laid out.
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def read_header(path: Path) -> Header:
    dataset, unread = open_dicom(path, pixels=False)
    header = Header(
        format="DICOM",
        patient_id=_text(dataset, "PatientID") or None,
        study=_text(dataset, "StudyInstanceUID") or None,
        series=_text(dataset, "SeriesInstanceUID") or None,
        series_number=_text(dataset, "SeriesNumber") or None,
        uid=_text(dataset, "SOPInstanceUID") or None,
    )
    if reason := why_no_slice(dataset):
        return header._replace(reason=reason)
    try:
        count = check_decodable(dataset)
        _check_whole(dataset, count, unread)
        for frame in range(count):
            rescale(dataset, frame)
    except GepocError as error:
        # The identifiers stay, so that a table's row still finds the file and reports it.
        return header._replace(problem=str(error))

    instance = [number for number in _numbers(dataset, "InstanceNumber", 1) if abs(number) < 2**63]
    numbers = range(1, count + 1) if count > 1 else [int(instance[0]) if instance else None]
    thickness = _numbers(frame_tags(dataset, 0, "PixelMeasuresSequence"), "SliceThickness", 1)
    kernel = _text(frame_tags(dataset, 0, "CTReconstructionSequence"), "ConvolutionKernel")
    return header._replace(
        units=Units.HOUNSFIELD,
        offset=_pixel_tags_offset(dataset),
        vendor=_text(dataset, "Manufacturer").upper().partition(" ")[0] or None,
        thickness=f"{thickness[0]:.3g} mm" if thickness else None,
        kernel=kernel or None,
        posture=POSTURES.get(_text(dataset, "PatientPosition").upper()[2:]),
        sex=SEXES.get(_text(dataset, "PatientSex").upper()[:1]),
        age=_age(dataset),
        burned_in=_text(dataset, "BurnedInAnnotation").upper() == "YES",
        frames=tuple(
            Place(number, *_place(dataset, frame)) for frame, number in enumerate(numbers)
        ),
    )


def why_no_slice(dataset: Dataset) -> str | None:
    kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    name = uid.UID(kind).name if kind and "Storage" in uid.UID(kind).name else ""
    modality = _text(dataset, "Modality").upper()
    image_type = _text(dataset, "ImageType").upper()
    if kind == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if " SR " in name or name.startswith("Encapsulated") or modality in ("SR", "DOC"):
        return "report"
    if name.startswith("RT ") or modality.startswith("RT"):
        return "radiotherapy object"
    if "LOCALIZER" in image_type:
        return "localizer"
    # Some anonymisers store true slices as secondary captures; those keep their geometry.
    captured = "Secondary Capture" in name and "ImageOrientationPatient" not in dataset
    if captured or any(word in image_type for word in SCREEN_TYPES):
        return "dose screen or screen capture"
    # With no sign of what it is, the file was cut short: the checks of a slice will say so.
    if "CT Image" not in name and modality != "CT" and (name or modality):
        return NOT_CT if "Rows" in dataset else "DICOM object that is not an image"
    if modality not in ("CT", "OT", "") and "Rows" in dataset:
        return NOT_CT
    if (dataset.get("SamplesPerPixel") or 1) > 1 or "RedPaletteColorLookupTableData" in dataset:
        return "colour rendering"
    units = _text(frame_tags(dataset, 0, "PixelValueTransformationSequence"), "RescaleType")
    return "CT map that is not in Hounsfield units" if units.upper() in OTHER_UNITS else None


def check_decodable(dataset: Dataset) -> int:
    """Refuse what cannot or should not be decoded, and return the number of frames."""
    if "Rows" not in dataset or "Columns" not in dataset or "BitsAllocated" not in dataset:
        raise GepocError("truncated or damaged: its header describes no image")
    frames = int(dataset.get("NumberOfFrames") or 1)
    check_size(frames, dataset.Rows, dataset.Columns)

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise GepocError(
            f"no package decodes its transfer syntax, {syntax.name}; export it uncompressed"
        ) from None
    # GDCM and Pillow claim this syntax, but only decode it at 8 bits.
    deep_jpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsAllocated > 8
    if deep_jpeg and "pylibjpeg" not in decoder.available_plugins:
        raise GepocError(f"{syntax.name} needs a decoder: pip install pylibjpeg-libjpeg")
    if not decoder.is_available:
        packages = "; or ".join(decoder.missing_dependencies)
        raise GepocError(f"{syntax.name} needs a decoder: install {packages}")
    return frames


def frame_tags(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Where a frame's tags are: in its own functional group, the shared one, or at the top."""
    for tag, position in ((0x52009230, frame), (0x52009229, 0)):
        if tag in dataset and position < len(groups := dataset[tag].value):  # noqa: SIM102
            if items := groups[position].get(macro):
                return items[0]
    return dataset


def rescale(dataset: Dataset, frame: int) -> tuple[float, float] | None:
    """A frame's slope and intercept, or None if a modality LUT gives its HU."""
    if dataset.get("ModalityLUTSequence"):
        return None
    tags = frame_tags(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = _numbers(tags, "RescaleSlope", 1), _numbers(tags, "RescaleIntercept", 1)
    if not slope or not intercept or slope[0] == 0:
        raise GepocError(
            "no usable RescaleSlope and RescaleIntercept, and no modality LUT, so its Hounsfield "
            "units are unknown; export it again with these tags"
        )
    return slope[0], intercept[0]


def aspect(dataset: Dataset, frame: int) -> float:
    spacing = _numbers(frame_tags(dataset, frame, "PixelMeasuresSequence"), "PixelSpacing", 2)
    spacing = spacing or _numbers(dataset, "PixelAspectRatio", 2)
    return round(spacing[0] / spacing[1], 3) if spacing and min(spacing) > 0 else 1.0


def _check_whole(dataset: Dataset, frames: int, unread: int) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_deflated:  # inflating it has checked its length
        return
    pixel_bytes = frames * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    if unread <= (0 if syntax.is_encapsulated else pixel_bytes):
        raise GepocError("truncated: the file ends before its pixels do")


def _place(dataset: Dataset, frame: int) -> tuple[str | None, float | None]:
    orientation = frame_tags(dataset, frame, "PlaneOrientationSequence")
    cosines = _numbers(orientation, "ImageOrientationPatient", 6)
    if not any(cosines):
        return None, None
    a, b, c, d, e, f = cosines
    normal = (b * f - c * e, c * d - a * f, a * e - b * d)
    axis = max(range(3), key=lambda index: abs(normal[index]))
    place = frame_tags(dataset, frame, "PlanePositionSequence")
    corner = _numbers(place, "ImagePositionPatient", 3)
    if not corner:
        return PLANES[axis], None
    # Signed by the patient's axis, so that a prone scan runs the same way as a supine one.
    distance = sum(x * n for x, n in zip(corner, normal, strict=True))
    return PLANES[axis], distance if normal[axis] > 0 else -distance


def _age(dataset: Dataset) -> float | None:
    """Not from the birth date, which anonymisers replace, and not 0, which they fill in."""
    stated = re.fullmatch(r"(\d{1,3})([YMWD]?)", _text(dataset, "PatientAge").upper())
    return int(stated[1]) / PER_YEAR[stated[2]] or None if stated else None


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    """The values of a tag that is stored as text."""
    element = dataset.get_item(keyword_dict[keyword])
    if element is None:
        return []
    # pydicom's conversion takes ten times as long, and only other character sets need it.
    raw = element.value
    if isinstance(raw, bytes) and raw.isascii() and b"\x1b" not in raw:
        return raw.decode().rstrip("\0 ").split("\\")
    value = dataset.get(keyword)
    return [] if value is None else list(value) if isinstance(value, MultiValue) else [value]


def _text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(map(str, _values(dataset, keyword))).strip()


def _numbers(dataset: Dataset, keyword: str, count: int) -> list[float]:
    """A tag's `count` finite numbers, or none if it holds anything else."""
    try:
        numbers = [float(value) for value in _values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else []
