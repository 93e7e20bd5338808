"""Decodes DICOM CT frames to Hounsfield units."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, pixel_array

from gepoc.data.formats import dicom_header, jpeg
from gepoc.data.formats.dicom_tags import has
from gepoc.data.formats.reader import AIR_HU, Frame, Units
from gepoc.errors import GepocError

# pydicom would try GDCM first, which can abort the process on a corrupt stream.
PLUGINS = {
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys(jpeg.DECODER_DEPENDENCIES, jpeg.NAME),
}
jpeg.register()


def decode(dataset: Dataset, frames: Sequence[int]) -> Iterator[Frame]:
    if not has(dataset, "PixelData"):
        raise GepocError("truncated: the file ends before its pixels do")
    for frame in frames:
        stored = stored_values(dataset, frame)
        if rescale := dicom_header.rescale(dataset, frame):
            hu = stored.astype(np.float32)
            hu *= rescale[0]
            hu += rescale[1]
        else:
            hu = apply_modality_lut(stored.astype(np.int32), dataset).astype(np.float32)
        padding = None
        if limits := dicom_header.padding_limits(dataset):
            padding = _is_padding(dataset, frame, stored, limits)
            np.putmask(hu, padding, AIR_HU)
        aspect, intercept = dicom_header.aspect(dataset, frame), rescale[1] if rescale else 0.0
        yield Frame(hu, Units.HOUNSFIELD, aspect, intercept, padding)


def stored_values(dataset: Dataset, frame: int, *, correct_unused_bits: bool = True) -> np.ndarray:
    return pixel_array(
        dataset,
        index=frame,
        decoding_plugin=PLUGINS.get(dataset.file_meta.TransferSyntaxUID, ""),
        correct_unused_bits=correct_unused_bits,
    )


def _is_padding(
    dataset: Dataset, frame: int, stored: np.ndarray, limits: tuple[int, int]
) -> np.ndarray:
    (low, high), levels = limits, 2**dataset.BitsStored
    lowest = -levels // 2 if dataset.PixelRepresentation else 0
    if low < lowest or high >= lowest + levels:
        # The padding uses the bits above BitsStored, which decoding has cleared.
        stored = stored_values(dataset, frame, correct_unused_bits=False)
    return stored == low if low == high else (stored >= low) & (stored <= high)
