"""Convolution by Winograd's minimal filtering (Lavin and Gray 2016), for the CPU.

Image tiles and filters are evaluated as polynomials at a few points, multiplied there, and
interpolated back. That takes 3 to 6 times fewer multiplications. cuDNN has such kernels of its
own; PyTorch's CPU training does not. Every step is a matrix product. In float32 the rounding error
is about 1e-5 of the largest value.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gepoc.models import processor

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more points would round too coarsely
TILES_BY_KERNEL = {(3, 3): (6, 7), (5, 5): (8,)}

# Below these, the transforms cost more than they save. They are dense, so their cost for each
# value grows with the map's size, as that of the convolution does with the channels.
SMALLEST_MAP, FEWEST_CHANNELS, CHANNELS_PER_SIZE = 7, 64, 2


class WinogradConv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        channels = min(self.in_channels, self.out_channels)
        if (
            not processor.gains_from_own_kernels(maps)
            or maps.ndim != 4
            or not len(maps)
            or not SMALLEST_MAP <= maps.shape[2] == maps.shape[3] <= channels / CHANNELS_PER_SIZE
        ):
            return super().forward(maps)
        output = _convolve(maps.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)
        return output if self.bias is None else output + self.bias[:, None, None]


def use_winograd(backbone: nn.Module) -> None:
    """In each plain convolution that keeps the size of its input. No weight changes."""
    for layer in backbone.modules():
        if (
            type(layer) is nn.Conv2d
            and layer.kernel_size in TILES_BY_KERNEL
            and layer.padding == (layer.kernel_size[0] // 2,) * 2
            and (layer.stride, layer.dilation) == ((1, 1), (1, 1))
            and (layer.groups, layer.padding_mode) == (1, "zeros")
            and min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


def _convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """Of (batch, size, size, channels) maps."""
    (batch, size, _, channels), (filters, _, kernel, _) = maps.shape, weight.shape
    tile, to_tiles, filter_to_tile, from_tiles = _transforms(size, kernel, maps.dtype)
    # Filter by filter, which is how channels-last weights lie in memory.
    weights = _each(filter_to_tile, weight.permute(0, 2, 3, 1).reshape(filters, -1, channels))

    # The axes are reordered between the two directions, where there are half as many values.
    values = _each(to_tiles, maps.reshape(batch, size, -1))
    values = values.view(batch, tile, -1, size, channels).permute(1, 3, 2, 0, 4)
    values = _each(to_tiles, values.reshape(tile, size, -1))

    # One matrix product for each position within a tile, over all tiles and channels.
    values = _Mixing.apply(values.view(tile**2, -1, channels), weights.transpose(0, 1))

    values = _each(from_tiles, values.view(tile, len(to_tiles), -1))
    values = values.view(tile, size, -1, batch, filters).permute(3, 0, 2, 1, 4)
    values = _each(from_tiles, values.reshape(batch, len(to_tiles), -1))
    return values.view(batch, size, size, filters)


class _Mixing(torch.autograd.Function):
    """`values @ weights.mT`. Autograd would give the weights' gradient transposed, to be copied."""

    @staticmethod
    def forward(context: Any, values: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(values, weights)
        return torch.bmm(values, weights.mT)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (values, weights), (of_values, of_weights) = context.saved_tensors, context.needs_input_grad
        return (
            torch.bmm(gradient, weights) if of_values else None,
            torch.bmm(gradient.mT, values) if of_weights else None,
        )


def _each(matrix: Tensor, stack: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


@cache
@torch.inference_mode(False)  # or autograd could not use them later
def _transforms(size: int, kernel: int, dtype: torch.dtype) -> tuple[int, Tensor, Tensor, Tensor]:
    """The tile's size, and the input, filter and output transforms.

    The first also pads and cuts overlapping tiles, and gives all tiles' values point by point.
    """

    def count(tile: int) -> int:
        return math.ceil(size / (tile - kernel + 1))

    tile = min(TILES_BY_KERNEL[kernel, kernel], key=lambda tile: tile * count(tile))
    tiles, stride, padding = count(tile), tile - kernel + 1, kernel // 2

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(POINTS[: tile - 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    to_tiles = np.zeros((tile, tiles, tiles * stride + kernel - 1))
    for number in range(tiles):
        to_tiles[:, number, number * stride :][:, :tile] = np.linalg.inv(evaluation(tile)).T
    from_tiles = np.einsum("ab,ps->aspb", np.eye(tiles), evaluation(stride))

    def tensor(matrix: np.ndarray) -> Tensor:
        return torch.tensor(matrix, dtype=dtype, device="cpu").contiguous()

    return (
        tile,
        tensor(to_tiles.reshape(tile * tiles, -1)[:, padding : padding + size]),
        tensor(np.kron(evaluation(kernel), evaluation(kernel))),
        tensor(from_tiles.reshape(tiles * stride, -1)[:size]),
    )
