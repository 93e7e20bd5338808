"""Convolution by Winograd's minimal filtering (Lavin and Gray 2016), for the CPU.

Image tiles and filters are evaluated as polynomials at a few points, multiplied there, and
interpolated back. On AlexNet's maps that takes 3 to 6 times fewer multiplications. cuDNN has such
kernels of its own; PyTorch's CPU training does not. Every step is a matrix product, so autograd
gives the gradients. In float32 the rounding error is about 1e-5 of the largest value.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from gepoc.models import processor

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more points would round too coarsely
TILE_BY_KERNEL = {3: 7, 5: 8}
# The transforms are dense, so their cost per pixel grows with the map.
LARGEST_MAP = 64


def convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """`conv(maps)`, for a 3x3 or 5x5 convolution that keeps the size of its input."""
    batch, channels, height, size = maps.shape
    if (
        maps.device.type != "cpu"
        or not processor.gains_from_winograd()
        or conv.bias is None
        or not height == size <= LARGEST_MAP
        or torch.is_autocast_enabled("cpu")
        or torch.compiler.is_compiling()  # exporting too: other runtimes have their own kernels
    ):
        return conv(maps)
    filters, kernel = conv.out_channels, conv.kernel_size[0]
    tile = TILE_BY_KERNEL[kernel]
    to_tiles, filter_to_tile, from_tiles = _transforms(size, kernel, maps.dtype)
    tiles = len(to_tiles) // tile

    weights = filter_to_tile @ conv.weight.permute(2, 3, 0, 1).reshape(kernel**2, -1)
    values = _along_both_axes(to_tiles, maps.permute(0, 2, 3, 1))
    # One matrix product for each position within a tile, over all tiles and channels.
    values = values.view(batch, tiles, tile, tiles, tile, channels).permute(2, 4, 0, 1, 3, 5)
    products = values.reshape(tile**2, -1, channels) @ weights.view(-1, filters, channels).mT
    products = products.view(tile, tile, batch, tiles, tiles, filters).permute(2, 3, 0, 4, 1, 5)
    output = _along_both_axes(from_tiles, products.reshape(batch, tiles * tile, -1, filters))
    return (output + conv.bias).permute(0, 3, 1, 2)


def _along_both_axes(matrix: Tensor, maps: Tensor) -> Tensor:
    """Apply `matrix` to the columns, then the rows, of (batch, size, size, channels) maps."""
    batch, size, _, channels = maps.shape
    maps = torch.bmm(matrix.expand(batch, -1, -1), maps.reshape(batch, size, -1))
    maps = torch.bmm(matrix.expand(batch * len(matrix), -1, -1), maps.view(-1, size, channels))
    return maps.view(batch, len(matrix), len(matrix), channels)


@cache
def _transforms(size: int, kernel: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """The input, filter and output transforms. The first also pads and cuts overlapping tiles."""
    tile = TILE_BY_KERNEL[kernel]
    stride, padding = tile - kernel + 1, kernel // 2
    tiles = math.ceil(size / stride)

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(POINTS[: tile - 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    to_tiles = np.zeros((tiles, tile, tiles * stride + kernel - 1))
    for number in range(tiles):
        to_tiles[number, :, number * stride :][:, :tile] = np.linalg.inv(evaluation(tile)).T
    matrices = (
        to_tiles.reshape(tiles * tile, -1)[:, padding : padding + size],
        np.kron(evaluation(kernel), evaluation(kernel)),
        np.kron(np.eye(tiles), evaluation(stride).T)[:size],
    )
    return tuple(torch.tensor(matrix, dtype=dtype).contiguous() for matrix in matrices)
