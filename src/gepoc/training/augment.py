"""Light geometric augmentation, a batch at a time on the device."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from gepoc.config.training import AugmentationSettings


def draw_transforms(
    count: int, limits: AugmentationSettings, rng: np.random.Generator
) -> np.ndarray:
    """A random (2, 3) affine matrix for each of `count` images."""
    angle, zoom, shift_x, shift_y, side = rng.uniform(-1, 1, (5, count))
    angle = np.radians(angle * limits.rotate)
    scale = 1 / (1 + zoom * limits.zoom)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    mirror = np.where(limits.flip & (side < 0), -1, 1)
    reach = 2 * limits.shift  # the sampling grid runs from -1 to 1
    rows = [[cos * mirror, -sin, shift_x * reach], [sin * mirror, cos, shift_y * reach]]
    return np.array(rows, np.float32).transpose(2, 0, 1).copy()


def warp(images: Tensor, transforms: Tensor, backgrounds: Tensor | None = None) -> Tensor:
    """`backgrounds` is what comes into view, for each image and channel; black by default."""
    if backgrounds is not None:
        outside = backgrounds[..., None, None]
        return warp(images - outside, transforms) + outside
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)
