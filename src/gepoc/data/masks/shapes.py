"""What a mask marks, as voxels or as contours, and the pixels of a scan that this covers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from gepoc.data.masks.stack import Stack, homogeneous
from gepoc.errors import GepocError

# A slice's number in the stack, and which of its pixels are marked.
Marks = Iterator[tuple[int, np.ndarray]]
# In voxels. It settles a pixel that lies midway between two, whatever the rounding of the header.
NUDGE = 1e-3
# As a share of the distance between slices.
ON_A_SLICE, SAME_END = 0.25, 0.6


class Misfit(GepocError):
    """A mask does not lie where the scan does."""


@dataclass(frozen=True)
class Block:
    marked: np.ndarray  # bool, in three dimensions
    affine: np.ndarray  # from an index to mm

    @property
    def is_empty(self) -> bool:
        return not self.marked.any()

    def marks(self, stack: Stack) -> Marks:
        from scipy.ndimage import affine_transform

        if self.is_empty:
            return
        edges = homogeneous(self._row_ends())
        _check_inside(stack, edges @ self.affine.T, 0.49 * stack.reach(self.affine[:3, :3]))
        box = corners(edges[:, :3].min(axis=0) - 0.5, edges[:, :3].max(axis=0) + 0.5)
        around = stack.to_pixels[:, :3] @ self.affine @ box.T
        lows, highs, to_index = around.min(axis=2), around.max(axis=2), np.linalg.inv(self.affine)
        is_near = (lows[:, 0] < stack.slab / 2) & (highs[:, 0] > -stack.slab / 2)
        for number in np.flatnonzero(is_near).tolist():
            grid, matrix = stack.grids[number], to_index @ stack.to_space[number]
            pixels = np.zeros((grid.rows, grid.columns), bool)
            top, left = np.floor(lows[number, 1:]).clip(0).astype(int)
            bottom, right = np.ceil(highs[number, 1:] + 1).clip(0).astype(int)
            if not (window := pixels[top:bottom, left:right]).size:
                continue
            # A finer mask is sampled through the slice, or small findings would be lost.
            depth = max(1, int(stack.slab * np.abs(matrix[:3, 0]).max() + 0.01))
            step = stack.slab / depth
            window[:] = affine_transform(
                self.marked,
                matrix[:3, :3] * [step, 1, 1],
                matrix[:3] @ [(step - stack.slab) / 2, top, left, 1] + NUDGE,
                (depth, *window.shape),
                order=0,
                mode="grid-constant",
            ).any(axis=0)
            yield number, pixels

    def _row_ends(self) -> np.ndarray:
        """The first and last marked voxel of each row, which enclose the rest."""
        planes, rows = np.nonzero(self.marked.any(axis=2))
        lines = self.marked[planes, rows]
        ends = lines.argmax(axis=1), lines.shape[1] - 1 - lines[:, ::-1].argmax(axis=1)
        return np.concatenate([np.column_stack([planes, rows, end]) for end in ends])


@dataclass(frozen=True)
class Contours:
    """Those of one structure. One within another is a hole."""

    polygons: list[np.ndarray]  # each (points, 3), in mm

    @property
    def is_empty(self) -> bool:
        return not self.polygons

    def marks(self, stack: Stack) -> Marks:
        on_slice = defaultdict(list)
        for points in map(homogeneous, self.polygons):
            _check_inside(stack, points, stack.voxel * [0, 1, 1])
            distances = np.abs(stack.to_pixels[:, 0] @ points.T).max(axis=1)
            if distances.min() > ON_A_SLICE * stack.voxel[0]:
                raise Misfit(f"a contour lies {distances.min():.3g} mm from the nearest slice")
            for number in np.flatnonzero(distances < distances.min() + NUDGE).tolist():
                on_slice[number].append(points @ stack.to_pixels[number, 1:3].T)
        for number, polygons in on_slice.items():
            grid = stack.grids[number]
            yield number, _filled(polygons, grid.rows, grid.columns)


def corners(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return homogeneous(np.array(list(product(*zip(low, high, strict=True)))))


def check_grid(shape: tuple[int, ...], affine: np.ndarray, stack: Stack) -> bool:
    """Whether a mask has the scan's grid. It may be cropped, padded or resampled, not moved."""
    own = stack.locate(corners(np.zeros(3), np.array(shape) - 1) @ affine.T)
    low, high = own.min(axis=0), own.max(axis=0)
    allowed = SAME_END * np.maximum(stack.voxel, stack.reach(affine[:3, :3]))
    if ((low > stack.high + allowed) | (high < stack.low - allowed)).any():
        raise Misfit("it lies wholly outside the scan")
    moves = np.array([low - stack.low, high - stack.high])
    is_off = np.abs(moves) > allowed
    is_as_long = np.abs(moves[0] - moves[1]) < (stack.high - stack.low) / 10
    is_shifted = is_off.all(axis=0) & (moves.prod(axis=0) > 0) & is_as_long
    has_its_shape = tuple(stack.shape) == shape
    if is_shifted.any() or (has_its_shape and is_off.any()):
        raise Misfit(
            f"it has the scan's size, but its edges are up to {np.abs(moves).max():.3g} mm from "
            "the scan's, as when the origin, spacing or direction was lost"
        )
    return has_its_shape


def _check_inside(stack: Stack, points: np.ndarray, allowed: np.ndarray) -> None:
    if distance := stack.overshoot(points, allowed):
        raise Misfit(f"it marks a place {distance:.3g} mm outside the scan")


def _filled(polygons: list[np.ndarray], rows: int, columns: int) -> np.ndarray:
    """The pixels whose centres are inside. Pillow would add all that the outline touches."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    heights = np.arange(rows)[:, None]
    row, edge = np.nonzero((starts[:, 0] <= heights) != (ends[:, 0] <= heights))
    rise, run = (ends - starts)[edge].T
    column = starts[edge, 1] + (row - starts[edge, 0]) * run / rise
    crossings = np.zeros((rows, columns + 1), bool)
    np.logical_xor.at(crossings, (row, np.ceil(column).clip(0, columns).astype(int)), True)
    pixels = np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
    if not pixels.any():  # smaller than a pixel, but drawn
        pixels[tuple(starts[0].round().clip(0, [rows - 1, columns - 1]).astype(int))] = True
    return pixels
