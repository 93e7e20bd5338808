"""Makes sense of DICOM headers: what a file is, where its frames lie, and how they map to HU."""

import os
import re
import zlib
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial
from pydicom.pixels import get_decoder

from gepoc.data.formats.dicom_kinds import why_no_slice
from gepoc.data.formats.dicom_tags import frame_tags, has, numbers, text
from gepoc.data.formats.limits import check_size
from gepoc.data.formats.reader import AIR_HU, MASK, NO_PLACE, Grid, Header, Place, Units
from gepoc.errors import GepocError

# By the patient axis that the slice's normal is closest to.
PLANES = ("sagittal", "coronal", "axial")
# What follows "head first" or "feet first" in PatientPosition.
POSTURES = {"S": "supine", "P": "prone", "DL": "on the left side", "DR": "on the right side"}
SEXES = {"F": "female", "M": "male", "O": "other"}
PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52, "D": 365}
PROBE_PIXELS = 4096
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
    if not has(dataset.file_meta, "TransferSyntaxUID"):
        # A bare data set cannot be compressed, and pydicom has seen how it is laid out.
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def read_header(path: Path) -> Header:
    dataset, unread = open_dicom(path, pixels=False)
    header = Header(
        format="DICOM",
        patient_id=text(dataset, "PatientID") or None,
        study=text(dataset, "StudyInstanceUID") or None,
        accession=text(dataset, "AccessionNumber") or None,
        series=text(dataset, "SeriesInstanceUID") or None,
        series_number=text(dataset, "SeriesNumber") or None,
        uid=text(dataset, "SOPInstanceUID") or None,
        space=text(dataset, "FrameOfReferenceUID") or None,
    )
    if has(dataset, "SegmentSequence") or has(dataset, "StructureSetROISequence"):
        return _of_a_mask(header, dataset)
    first = place(dataset, 0)
    if reason := why_no_slice(dataset, first[0]):
        return header._replace(reason=reason)
    try:
        count = check_decodable(dataset)
        _check_whole(dataset, count, unread)
        rescales = [rescale(dataset, frame) for frame in range(count)]
    except GepocError as error:
        # The identifiers stay, so that a table's row still finds the file and reports it.
        return header._replace(problem=str(error))

    instance = [number for number in numbers(dataset, "InstanceNumber", 1) if abs(number) < 2**63]
    instances = range(1, count + 1) if count > 1 else [int(instance[0]) if instance else None]
    thickness = numbers(frame_tags(dataset, 0, "PixelMeasuresSequence"), "SliceThickness", 1)
    kernel = text(frame_tags(dataset, 0, "CTReconstructionSequence"), "ConvolutionKernel")
    return header._replace(
        units=Units.HOUNSFIELD,
        offset=_pixel_tags_offset(dataset),
        probe=_probe(path, dataset, unread, rescales[0]) if count == 1 else None,
        vendor=text(dataset, "Manufacturer").upper().partition(" ")[0] or None,
        thickness=f"{thickness[0]:.3g} mm" if thickness else None,
        kernel=kernel or None,
        posture=_posture(dataset),
        sex=SEXES.get(text(dataset, "PatientSex").upper()[:1]),
        age=_age(dataset),
        burned_in=text(dataset, "BurnedInAnnotation").upper() == "YES",
        frames=tuple(
            Place(number, *(place(dataset, frame) if frame else first))
            for frame, number in enumerate(instances)
        ),
    )


def _of_a_mask(header: Header, dataset: Dataset) -> Header:
    def first(item: Dataset, *sequences: str) -> Dataset:
        for keyword in sequences:
            item = (item.get(keyword) or [Dataset()])[0]
        return item

    if has(dataset, "SegmentSequence"):
        series = first(dataset, "ReferencedSeriesSequence")
    else:
        space = first(dataset, "ReferencedFrameOfReferenceSequence")
        series = first(space, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
        header = header._replace(space=text(space, "FrameOfReferenceUID") or header.space)
    drawn_on = text(series, "SeriesInstanceUID") or None
    return header._replace(reason=MASK, is_mask=True, drawn_on=drawn_on)


def check_decodable(dataset: Dataset) -> int:
    """Refuse what cannot or should not be decoded, and return the number of frames."""
    if not all(has(dataset, keyword) for keyword in ("Rows", "Columns", "BitsAllocated")):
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
    if not decoder.is_available:
        packages = "; or ".join(decoder.missing_dependencies)
        raise GepocError(f"{syntax.name} needs a decoder: install {packages}")
    return frames


def rescale(dataset: Dataset, frame: int) -> tuple[float, float] | None:
    """A frame's slope and intercept, or None if a modality LUT gives its HU."""
    if dataset.get("ModalityLUTSequence"):
        return None
    tags = frame_tags(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = numbers(tags, "RescaleSlope", 1), numbers(tags, "RescaleIntercept", 1)
    if not slope or not intercept or slope[0] == 0:
        raise GepocError(
            "no usable RescaleSlope and RescaleIntercept, and no modality LUT, so its Hounsfield "
            "units are unknown; export it again with these tags"
        )
    return slope[0], intercept[0]


def aspect(dataset: Dataset, frame: int) -> float:
    spacing = numbers(frame_tags(dataset, frame, "PixelMeasuresSequence"), "PixelSpacing", 2)
    spacing = spacing or numbers(dataset, "PixelAspectRatio", 2)
    return round(spacing[0] / spacing[1], 3) if spacing and min(spacing) > 0 else 1.0


def padding_limits(dataset: Dataset) -> tuple[int, int] | None:
    """The lowest and the highest stored value that stand for no tissue."""
    if not has(dataset, "PixelPaddingValue") or (first := dataset.PixelPaddingValue) is None:
        return None
    limit, levels = dataset.get("PixelPaddingRangeLimit"), 2**dataset.BitsStored

    def as_stored(value: int) -> int:
        # Writers mix up signed and unsigned: -2000 comes as 63536, or as 2096 in 12 bits.
        if not dataset.PixelRepresentation:
            return value % 2**16
        if levels // 2 <= value < levels:
            return value - levels
        return value - 2**16 if value >= 2**15 else value

    low, high = sorted(map(as_stored, (first, first if limit is None else limit)))
    return low, high


def _probe(
    path: Path, dataset: Dataset, unread: int, rescale: tuple[float, float] | None
) -> int | None:
    """From the middle rows. As HU, so that a copy which stores them in another way agrees."""
    syntax = dataset.file_meta.TransferSyntaxUID
    is_plain = syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    if not is_plain or dataset.BitsAllocated != 16 or not rescale:
        return None
    pixels, tag_bytes = dataset.Rows * dataset.Columns, 8 if dataset.original_encoding[0] else 12
    count = min(pixels, PROBE_PIXELS)
    with path.open("rb", buffering=0) as file:
        file.seek(-unread + tag_bytes + (pixels - count) // 2 * 2, os.SEEK_END)
        content = file.read(2 * count)
    stored = np.frombuffer(content, "<i2", len(content) // 2)
    hu = stored * np.float32(rescale[0]) + np.float32(rescale[1])
    if limits := padding_limits(dataset):
        values = stored if dataset.PixelRepresentation else stored.view("<u2")
        np.putmask(hu, (limits[0] <= values) & (values <= limits[1]), AIR_HU)
    return zlib.crc32(hu.data)


def _check_whole(dataset: Dataset, frames: int, unread: int) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_deflated:  # inflating it has checked its length
        return
    pixel_bytes = frames * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    if unread <= (0 if syntax.is_encapsulated else pixel_bytes):
        raise GepocError("truncated: the file ends before its pixels do")


def place(dataset: Dataset, frame: int) -> tuple[str | None, float | None]:
    orientation = frame_tags(dataset, frame, "PlaneOrientationSequence")
    cosines = numbers(orientation, "ImageOrientationPatient", 6)
    if not any(cosines):
        return None, None
    a, b, c, d, e, f = cosines
    normal = (b * f - c * e, c * d - a * f, a * e - b * d)
    axis = max(range(3), key=lambda index: abs(normal[index]))
    corner = numbers(frame_tags(dataset, frame, "PlanePositionSequence"), "ImagePositionPatient", 3)
    if not corner:
        return PLANES[axis], None
    # Signed by the patient's axis, so that a prone scan runs the same way as a supine one.
    distance = sum(x * n for x, n in zip(corner, normal, strict=True))
    return PLANES[axis], distance if normal[axis] > 0 else -distance


def grid(dataset: Dataset, frame: int) -> Grid:
    def read(macro: str, keyword: str, count: int) -> np.ndarray:
        if not (found := numbers(frame_tags(dataset, frame, macro), keyword, count)):
            raise GepocError(f"{NO_PLACE}: it has no {keyword}")
        return np.array(found)

    across, down = read("PlaneOrientationSequence", "ImageOrientationPatient", 6).reshape(2, 3)
    height, width = read("PixelMeasuresSequence", "PixelSpacing", 2)
    corner = read("PlanePositionSequence", "ImagePositionPatient", 3)
    return Grid(corner, down * height, across * width, dataset.Rows, dataset.Columns)


def _posture(dataset: Dataset) -> str | None:
    if stated := POSTURES.get(text(dataset, "PatientPosition").upper()[2:]):
        return stated
    # An image whose columns run from the back to the front shows the spine at the top.
    tags = frame_tags(dataset, 0, "PlaneOrientationSequence")
    cosines = numbers(tags, "ImageOrientationPatient", 6)
    return "prone" if cosines and cosines[4] < -0.7 else None


def _age(dataset: Dataset) -> float | None:
    """Not from the birth date, which anonymisers replace, and not 0, which they fill in."""
    stated = re.fullmatch(r"(\d{1,3})([YMWD]?)", text(dataset, "PatientAge").upper())
    return int(stated[1]) / PER_YEAR[stated[2]] or None if stated else None
