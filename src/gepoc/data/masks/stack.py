"""A scan's slices in space."""

from collections.abc import Sequence

import numpy as np

from gepoc.data.formats.reader import Grid

SAME_PLACE_MM = 0.01


class Stack:
    """Its own axes are mm along the slices' normal, down their rows and across them."""

    def __init__(self, grids: Sequence[Grid], thickness: float | None) -> None:
        self.grids = grids
        # For each slice, between mm from its plane, a row and a column, and the patient's mm.
        self.to_space = np.array([_affine(grid) for grid in grids])
        self.to_pixels = np.linalg.inv(self.to_space)
        self._heights = self.to_space[:, :, 3] @ self.to_pixels[0, 0]
        self._order = np.argsort(self._heights)
        steps = np.diff(self._heights[self._order])
        steps = steps[steps > SAME_PLACE_MM]
        gap = float(np.median(steps)) if len(steps) else thickness or 1.0
        # A slice shows no more than its thickness, however far away the next one is.
        self.slab = min(gap, thickness or gap)
        first = grids[0]
        self.shape = np.array([len(steps) + 1, first.rows, first.columns])
        self.voxel = np.array([gap, *np.linalg.norm([first.down, first.across], axis=1)])
        # The centres of its first and last voxel.
        self.low = np.array([self._heights.min(), 0, 0])
        self.high = np.array([self._heights.max(), *((self.shape - 1) * self.voxel)[1:]])

    def locate(self, points: np.ndarray) -> np.ndarray:
        """In its own axes. Each goes by the nearest slice, since a gantry's tilt shifts them."""
        heights, ordered = points @ self.to_pixels[0, 0], self._heights[self._order]
        nearest = self._order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, heights)]
        within = np.einsum("nij,nj->ni", self.to_pixels[nearest, 1:3], points)
        return np.column_stack([heights, within * self.voxel[1:]])

    def reach(self, axes: np.ndarray) -> np.ndarray:
        """How far a voxel with these edges, as columns, extends along each of its own axes."""
        return np.abs(self.to_pixels[0, :3, :3] @ axes).sum(axis=1) * [1, *self.voxel[1:]]

    def overshoot(self, points: np.ndarray, allowed: np.ndarray) -> float:
        """In mm, how far they lie outside it; 0 if none does by more than is allowed."""
        own = self.locate(points)
        beyond = np.maximum(self.low - own, own - self.high).max(axis=0) - self.voxel / 2
        return float(beyond[beyond > allowed].max(initial=0))

    def pixel_areas(self) -> np.ndarray:
        return np.abs(np.linalg.det(self.to_space))


def homogeneous(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])


def _affine(grid: Grid) -> np.ndarray:
    normal = np.cross(grid.across, grid.down)
    columns = [normal / np.linalg.norm(normal), grid.down, grid.across, grid.corner]
    return np.vstack([np.transpose(columns), [0, 0, 0, 1]])
