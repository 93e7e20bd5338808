"""What NIfTI and NRRD share: a grid of voxels in the patient's space, read as axial slices."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gepoc.data.formats import volume_values
from gepoc.data.formats.limits import check_volume_size
from gepoc.data.formats.reader import MASK, Frame, Grid, Header, Place, Reader, Units
from gepoc.data.formats.voxels import Voxels
from gepoc.errors import GepocError


class Segment(NamedTuple):
    name: str
    value: int
    layer: int


@dataclass(frozen=True)
class Volume:
    """What a header says."""

    voxels: Voxels
    # From an index to mm in DICOM's axes: to the left, the back and the head. None if unknown.
    affine: np.ndarray | None
    # Where the file says that it is a mask: the segments that it names, if any.
    segments: tuple[Segment, ...] | None = None
    # The axis that holds the layers of overlapping segments.
    layer_axis: int | None = None

    def check(self) -> None:
        """Refuse what is no three-dimensional grid with a known place."""
        if math.prod(self._grid_shape[3:]) > 1:
            raise GepocError(
                f"it has more than three dimensions ({' x '.join(map(str, self.voxels.shape))}); "
                "save each phase, time point or channel as a volume of its own"
            )
        if not is_usable(self.affine):
            raise GepocError(
                "its header gives no orientation, so feet and head, left and right are unknown; "
                "convert it again from DICOM, as with dcm2niix or 3D Slicer"
            )

    @cached_property
    def axial_shape(self) -> tuple[int, ...]:
        """Slices, rows and columns."""
        return self._as_axial(np.broadcast_to(0, self._grid_shape[:3])).shape

    @cached_property
    def axial_affine(self) -> np.ndarray:
        """From a slice, a row and a column to mm."""
        from nibabel.orientations import inv_ornt_aff

        return (self.affine @ inv_ornt_aff(self._turn, self._grid_shape[:3]))[:, [2, 1, 0, 3]]

    def grids(self) -> list[Grid]:
        count, rows, columns = self.axial_shape
        up, down, across, corner = self.axial_affine[:3].T
        return [Grid(corner + n * up, down, across, rows, columns) for n in range(count)]

    def layers(self) -> list[np.ndarray]:
        """Unscaled slices from feet to head, each as DICOM stores a supine one. A scan has one."""
        stored = self.voxels.read()
        layers = [stored] if self.layer_axis is None else np.moveaxis(stored, self.layer_axis, 0)
        return [self._as_axial(each.reshape(self._grid_shape[:3], order="F")) for each in layers]

    @property
    def _grid_shape(self) -> tuple[int, ...]:
        return tuple(side for axis, side in enumerate(self.voxels.shape) if axis != self.layer_axis)

    @cached_property
    def _turn(self) -> np.ndarray:
        """To the nearest axes. An oblique or tilted grid keeps its slices, as its DICOM does."""
        from nibabel.orientations import io_orientation

        return io_orientation(self.affine)

    def _as_axial(self, array: np.ndarray) -> np.ndarray:
        from nibabel.orientations import apply_orientation

        return apply_orientation(array, self._turn).T


def is_usable(affine: np.ndarray | None) -> bool:
    if affine is None or not np.isfinite(affine).all():
        return False
    return bool(np.linalg.matrix_rank(affine[:3, :3]) == 3)


def without_spare_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """One slice may be stored with two axes, and one time point with four."""
    sides = (*map(int, shape), 1, 1)
    return sides[:3] if math.prod(sides[3:]) == 1 else sides[:-2]


class VolumeReader(Reader):
    @abstractmethod
    def describe(self, path: Path) -> Volume: ...

    def open(self, path: Path) -> Volume:
        volume = self.describe(path)
        if volume.voxels.dtype.kind not in "iuf":
            raise GepocError("it holds colours or complex numbers, not Hounsfield units")
        check_volume_size(volume.voxels.shape)
        volume.voxels.check_whole()
        return volume

    def header(self, path: Path) -> Header:
        header = Header(format=self.names[0], is_volume=True)
        try:
            volume = self.open(path)
            if volume.voxels.path != path:
                header = header._replace(data_file=str(volume.voxels.path))
            if _is_mask(volume, path):
                return header._replace(reason=MASK, is_mask=True)
            volume.check()
        except GepocError as error:
            return header._replace(problem=str(error))
        up, down, across, corner = volume.axial_affine[:3].T
        normal = np.cross(across, down) / np.linalg.norm(np.cross(across, down))
        first, step = float(corner @ normal), float(up @ normal)
        return header._replace(
            units=Units.HOUNSFIELD,
            thickness=f"{abs(step):.3g} mm",
            frames=tuple(
                Place(n + 1, "axial", round(first + n * step, 3))
                for n in range(volume.axial_shape[0])
            ),
        )

    def frames(self, path: Path, numbers: Sequence[int], offset: int) -> Iterator[Frame]:
        volume = self.open(path)
        volume.check()
        return _frames(volume, numbers)

    def volume(self, path: Path) -> Iterator[Frame]:
        volume = self.open(path)
        if volume.segments is not None:
            raise GepocError("a mask, not a scan")
        volume.check()
        return _frames(volume, range(volume.axial_shape[0]))

    def grids(self, path: Path) -> list[Grid]:
        return self.open(path).grids()


def _is_mask(volume: Volume, path: Path) -> bool:
    return volume.segments is not None or volume_values.holds_labels(volume.voxels, path)


def _frames(volume: Volume, numbers: Sequence[int]) -> Iterator[Frame]:
    stored, voxels = volume.layers()[0], volume.voxels
    height, width = np.linalg.norm(volume.axial_affine[:3, 1:3], axis=0).tolist()
    fault = volume_values.why_not_hounsfield(stored, voxels)
    for number in numbers:
        hu, aspect = voxels.scaled(stored[number]), round(height / width, 3)
        yield volume_values.with_padding_as_air(
            Frame(hu, Units.HOUNSFIELD, aspect, voxels.intercept, fault=fault)
        )
