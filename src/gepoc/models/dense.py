"""AlexNet's large dense layers on the CPU.

On a small batch, the library's one matrix product is hardly faster with more threads, and spends
much of its time on repacking the weights.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gepoc.models import processor

BLOCKS = 32
# oneDNN's kernel is twice as slow on a number of filters that is no multiple of this.
FILTERS_AT_ONCE = 16


def run_dense(layer: nn.Linear, values: Tensor) -> Tensor:
    """`layer(values)`. Both of its sizes are multiples of `BLOCKS`."""
    if not (processor.gains_from_own_kernels(values) and len(values)):
        return layer(values)
    return _Product.apply(values, layer.weight) + layer.bias


class _Product(torch.autograd.Function):
    """With gradients of its own: autograd's would have to transpose all the weights' gradients."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return _as_convolution(values, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (values, weight), (of_values, of_weight) = context.saved_tensors, context.needs_input_grad
        product = torch.mm if processor.has_fast_thin_products() else _sparse_product
        return (
            _block_product(gradient, weight) if of_values else None,
            product(gradient.T, values) if of_weight else None,
        )


def _as_convolution(values: Tensor, weight: Tensor) -> Tensor:
    """`values @ weight.T`. The weights are the images, which are read where they lie, and the
    samples are 1x1 filters."""
    filters = F.pad(values, (0, 0, 0, -len(values) % FILTERS_AT_ONCE))[..., None, None]
    # With fewer than 16 images and one thread, PyTorch would not call oneDNN.
    images = weight.unflatten(0, (BLOCKS, 1, -1)).movedim(-1, 1)
    return F.conv2d(images, filters)[:, : len(values)].transpose(0, 1).flatten(1).contiguous()


def _block_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """A stack of products is shared out among the threads."""
    blocks = matrix.unflatten(1, (BLOCKS, -1)).transpose(0, 1)
    return torch.bmm(rows.expand(BLOCKS, -1, -1), blocks).transpose(0, 1).flatten(1)


def _sparse_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Skips the zeros of `rows`. ReLU and dropout leave three quarters of fc6's gradient zero."""
    row, column = rows.nonzero(as_tuple=True)
    starts = torch.searchsorted(row.contiguous(), torch.arange(len(rows)))
    return F.embedding_bag(column, matrix, starts, mode="sum", per_sample_weights=rows[row, column])
