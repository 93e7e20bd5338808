"""Measures the area that a scan's masks mark on each of its slices."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np

from gepoc.data.formats import dicom_header, registry
from gepoc.data.formats.dicom_tags import has
from gepoc.data.formats.volumes import VolumeReader
from gepoc.data.masks.dicom_masks import Segmentation, StructureSet
from gepoc.data.masks.mask import Choice, Mask
from gepoc.data.masks.shapes import Misfit
from gepoc.data.masks.stack import Stack
from gepoc.data.masks.task import Measured, Task
from gepoc.data.masks.volume_mask import VolumeMask
from gepoc.errors import GepocError


def measure(task: Task) -> Measured:
    """Never raises: what is wrong is in the result."""
    try:
        return _measure(task, _stack(task))
    except GepocError as error:
        return Measured(problem=str(error))


def _measure(task: Task, stack: Stack) -> Measured:
    choices = list(map(Choice, task.segments))
    packed: dict[int, np.ndarray] = {}  # segments may overlap, and a pixel counts once
    found, names, taken, is_covered, is_exact = [], [], set(), False, False
    for path, shown, name in task.masks:
        with _blaming(shown, task.scan):
            mask = _open(Path(path), name)
            own = choices
            if not mask.has_names:
                own = [each for each in choices if each.is_a_value or each.takes_name(name)]
                taken |= {each.text for each in own if not each.is_a_value}
                if not own:  # which spares reading a hundred other organs
                    found.append(name)
                    continue
            is_exact = mask.is_on_the_grid(stack)
            segments = mask.segments()
            found += [f"{s.name} ({s.value})" if s.name else str(s.value) for s in segments]
            names += [segment.name.casefold() for segment in segments if mask.has_names]
            taken |= {each.text for each in own if any(map(each.takes, segments))}
            chosen = [segment for segment in segments if any(each.takes(segment) for each in own)]
            is_covered |= bool(chosen) or not mask.has_names
            shapes = seen = 0
            for shape in mask.shapes(chosen, stack):
                shapes += not shape.is_empty
                for number, pixels in shape.marks(stack):
                    packed[number] = np.packbits(pixels) | packed.get(number, 0)
                    seen += bool(pixels.any())
            if shapes and not seen:
                raise Misfit("all that it marks lies between the scan's slices or pixels")
    areas = np.zeros(len(stack.grids))
    for number, bits in packed.items():
        areas[number] = np.bitwise_count(bits).sum()
    areas = (areas * stack.pixel_areas()).round(3).tolist()
    return Measured(
        areas if is_covered else None, sorted(set(found)), sorted(taken), names, is_exact
    )


def _stack(task: Task) -> Stack:
    grids = []
    for path, frames in groupby(task.frames, lambda frame: frame[0]):
        with _blaming(path, task.scan):
            own = registry.reader_of(Path(task.root, path)).grids(Path(task.root, path))
            grids += [own[number] for _, number in frames]
    with _blaming(task.frames[0][0], task.scan):
        return Stack(grids, task.thickness)


def _open(path: Path, name: str) -> Mask:
    if isinstance(reader := registry.reader_of(path), VolumeReader):
        return VolumeMask(reader.open(path), name)
    dataset, _ = dicom_header.open_dicom(path, pixels=True)
    return Segmentation(dataset) if has(dataset, "SegmentSequence") else StructureSet(dataset)


@contextmanager
def _blaming(path: str, scan: str) -> Iterator[None]:
    try:
        with registry.explained():
            yield
    except Misfit as error:
        raise GepocError(f"{path} does not fit {scan}: {error}") from None
    except GepocError as error:
        raise GepocError(f"{path}: {error}") from None
