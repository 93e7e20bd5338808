"""AlexNet's large dense layers on the CPU, as a stack of blocks.

On a small batch, the library's one matrix product is hardly faster with more threads. A stack of
products is shared out among them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gepoc.models import processor

BLOCKS = 64


def run_dense(layer: nn.Linear, values: Tensor) -> Tensor:
    """`layer(values)`. Both of its sizes are multiples of `BLOCKS`."""
    if not processor.gains_from_own_kernels(values):
        return layer(values)
    return _BlockProduct.apply(values, layer.weight) + layer.bias


class _BlockProduct(torch.autograd.Function):
    """With gradients of its own: autograd's would have to transpose all the weights' gradients."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return _product(values, weight.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (values, weight), (of_values, of_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight) if of_values else None,
            _sparse_product(gradient.T, values) if of_weight else None,
        )


def _product(rows: Tensor, matrix: Tensor) -> Tensor:
    blocks = matrix.unflatten(1, (BLOCKS, -1)).transpose(0, 1)
    return torch.bmm(rows.expand(BLOCKS, -1, -1), blocks).transpose(0, 1).flatten(1)


def _sparse_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Skips the zeros of `rows`. ReLU and dropout leave three quarters of fc6's gradient zero."""
    row, column = rows.nonzero(as_tuple=True)
    starts = torch.searchsorted(row.contiguous(), torch.arange(len(rows)))
    return F.embedding_bag(column, matrix, starts, mode="sum", per_sample_weights=rows[row, column])
