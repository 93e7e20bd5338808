"""A stand-in for a card: PyTorch's `meta` device, made as strict about mixed devices as CUDA."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
META = torch.device("meta")


class MixedDevices(Exception):
    pass


class StrictDevice(TorchDispatchMode):
    """Meta tensors hold no values, so reading one gives ones. `reads` counts those waits."""

    def __init__(self):
        super().__init__()
        self.reads, self.operations = 0, set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*args, **kwargs)
        self.operations.add(operation.overloadpacket.__name__)

        if operation is aten._local_scalar_dense.default:
            self.reads += 1
            return torch.ones((), dtype=args[0].dtype).item()
        if operation is aten._to_copy.default and kwargs.get("device", META).type == "cpu":
            self.reads += 1
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))

        # CUDA takes these from the host: a copy's source, indices, and tensors of one number.
        from_host = operation in (aten.copy_.default, aten.index.Tensor) and args[0].is_meta
        changes_host = operation._schema.is_mutable and not tensors[0].is_meta
        if changes_host or (not from_host and any(t.ndim and not t.is_meta for t in tensors)):
            raise MixedDevices(f"{operation} got tensors on the host and on the device")
        return operation(*args, **kwargs)
