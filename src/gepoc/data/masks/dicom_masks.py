"""DICOM's masks: segmentations (SEG) and structure sets (RTSTRUCT)."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from gepoc.data.formats import dicom_header, hounsfield
from gepoc.data.formats.dicom_tags import frame_tags, numbers, text
from gepoc.data.formats.volumes import Segment
from gepoc.data.masks.mask import Mask
from gepoc.data.masks.shapes import Block, Contours
from gepoc.data.masks.stack import SAME_PLACE_MM, Stack
from gepoc.errors import GepocError


class Segmentation(Mask):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._kind = dataset, text(dataset, "SegmentationType")

    def segments(self) -> list[Segment]:
        return [
            Segment(text(item, "SegmentLabel"), item.SegmentNumber, 0)
            for item in self._dataset.SegmentSequence
            if item.SegmentNumber  # a label map calls its background 0
        ]

    def shapes(self, segments: Sequence[Segment], stack: Stack) -> Iterator[Block]:
        dataset, values = self._dataset, [segment.value for segment in segments]
        grids = [
            dicom_header.grid(dataset, n) for n in range(dicom_header.check_decodable(dataset))
        ]
        # It has frames only where it marks something, so they may be far apart.
        measures = frame_tags(dataset, 0, "PixelMeasuresSequence")
        stated = numbers(measures, "SpacingBetweenSlices", 1)
        stated = stated or numbers(measures, "SliceThickness", 1)
        own = Stack(grids, abs(stated[0]) if stated and stated[0] else stack.slab)
        is_on_slices = all(
            np.abs(stack.to_pixels[:, 0] @ each[:, 3]).min() < SAME_PLACE_MM
            for each in own.to_space
        )
        # Slices may overlap, so their thickness does not say how far a frame's marks extend.
        is_overlapping = is_on_slices and not numbers(measures, "SpacingBetweenSlices", 1)
        depth = min(own.slab, stack.slab) if is_overlapping else own.slab
        for frame, affine in enumerate(own.to_space):
            if self._kind == "LABELMAP":
                marked = np.isin(self._pixels(frame), values)
            elif self._segment_of(frame) in values:
                full = dataset.MaximumFractionalValue if self._kind == "FRACTIONAL" else 1
                marked = self._pixels(frame) >= full / 2
            else:
                continue
            yield Block(marked[None], affine * [depth, 1, 1, 1])

    def _pixels(self, frame: int) -> np.ndarray:
        dataset = self._dataset
        size, syntax = dataset.Rows * dataset.Columns, dataset.file_meta.TransferSyntaxUID
        if dataset.BitsAllocated != 1 or not size % 8 or syntax.is_encapsulated:
            return hounsfield.stored_values(dataset, frame)
        # pydicom loses the end of a frame that starts within a byte.
        start, skip = divmod(frame * size, 8)
        packed = np.frombuffer(dataset.PixelData, np.uint8, (skip + size + 7) // 8, start)
        bits = np.unpackbits(packed, bitorder="little")
        return bits[skip : skip + size].reshape(dataset.Rows, dataset.Columns)

    def _segment_of(self, frame: int) -> int:
        tags = frame_tags(self._dataset, frame, "SegmentIdentificationSequence")
        return tags.ReferencedSegmentNumber


class StructureSet(Mask):
    def __init__(self, dataset: Dataset) -> None:
        # pydicom reads a file that is cut short as one with fewer contours, or none.
        contours = dataset.get_item("ROIContourSequence")
        if contours is None or (
            isinstance(contours, RawDataElement) and len(contours.value or b"") < contours.length
        ):
            raise GepocError("truncated: the file ends before its contours do")
        self._dataset = dataset

    def segments(self) -> list[Segment]:
        return [
            Segment(text(item, "ROIName"), int(item.ROINumber), 0)
            for item in self._dataset.StructureSetROISequence
        ]

    def shapes(self, segments: Sequence[Segment], stack: Stack) -> Iterator[Contours]:
        names = {segment.value: segment.name for segment in segments}
        for structure in self._dataset.ROIContourSequence:
            if (name := names.get(int(structure.ReferencedROINumber))) is None:
                continue
            contours = structure.get("ContourSequence") or ()
            closed = [c for c in contours if text(c, "ContourGeometricType").startswith("CLOSED")]
            if contours and not closed:
                raise GepocError(f"{name} has only points or open lines, which enclose no area")
            points = (text(contour, "ContourData").split("\\") for contour in closed)
            yield Contours([np.array(each, float).reshape(-1, 3) for each in points])
