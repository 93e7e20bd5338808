"""Light geometric augmentation, a batch at a time on the device."""

import numpy as np
import torch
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
    return F.grid_sample(images, _grid(transforms, images.shape[-1]), align_corners=False)


def _grid(transforms: Tensor, size: int) -> Tensor:
    """`F.affine_grid` for square images, by one sum for each value and not a matrix product."""
    centres = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=transforms.device)
    per_column, per_row, shift = transforms[..., None, None].unbind(2)
    return (per_column * centres + (per_row * centres[:, None] + shift)).permute(0, 2, 3, 1)
