"""A mask in NIfTI or NRRD: a value for each segment, in one layer or several."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gepoc.data.formats.volumes import Segment, Volume
from gepoc.data.masks.mask import Mask
from gepoc.data.masks.shapes import Block, check_grid
from gepoc.data.masks.stack import Stack
from gepoc.errors import GepocError

# A slope makes whole numbers this inexact.
ROUNDING = 0.02


class VolumeMask(Mask):
    def __init__(self, volume: Volume, name: str) -> None:
        """`name` is that of all its values, unless it names them itself."""
        self._volume, self._name, self.has_names = volume, name, bool(volume.segments)

    def segments(self) -> list[Segment]:
        if not (named := self._volume.segments):
            return [Segment(self._name, value, 0) for value in sorted(self._values(0))]
        for layer in {segment.layer for segment in named}:
            # Or the segment would seem empty, and its scan negative.
            if unnamed := self._values(layer) - {s.value for s in named if s.layer == layer}:
                raise GepocError(
                    f"it holds the value {min(unnamed)}, which its header gives to no segment; "
                    "save it again in 3D Slicer, or as a plain label map"
                )
        return list(named)

    def shapes(self, segments: Sequence[Segment], stack: Stack) -> Iterator[Block]:
        for layer in {segment.layer for segment in segments}:
            values = [segment.value for segment in segments if segment.layer == layer]
            marked = np.array([np.isin(plane, values) for plane in self._layers[layer]])
            yield Block(marked, self._volume.axial_affine)

    def is_on_the_grid(self, stack: Stack) -> bool:
        self._volume.check()
        # Slicer stores an empty segmentation as one voxel at the origin.
        if max(shape := self._volume.axial_shape) == 1:
            return False
        return check_grid(shape, self._volume.axial_affine, stack)

    def _values(self, layer: int) -> set[int]:
        planes = self._layers[layer]
        return {value for plane in planes for value in np.unique(plane[plane != 0]).tolist()}

    @cached_property
    def _layers(self) -> list[np.ndarray]:
        self._volume.check()
        voxels, layers = self._volume.voxels, self._volume.layers()
        if voxels.dtype.kind != "f" and (voxels.slope, voxels.intercept) == (1, 0):
            return layers
        return [_whole_numbers(np.nan_to_num(voxels.scaled(layer), copy=False)) for layer in layers]


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    """Probabilities count from one half. Between two labels, a fraction means nothing."""
    is_a_share = values.max() <= 1 + ROUNDING
    whole = np.empty(values.shape, np.int32)
    for plane, own in zip(values, whole, strict=True):
        own[:] = np.floor(plane + 0.5)
        if not is_a_share and np.abs(plane - own).max() > ROUNDING:
            raise GepocError(
                "it holds fractions between its labels; resample it with nearest neighbours"
            )
    return whole
