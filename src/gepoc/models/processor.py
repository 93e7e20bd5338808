"""What the CPU can do, by its instructions alone. A timing could differ when a run is resumed.

ATEN_CPU_CAPABILITY=avx2 makes a newer processor count as an older one.
"""

import torch


def has_fast_bfloat16() -> bool:
    return _level() == "AVX512" and torch.cpu._is_avx512_bf16_supported()  # AMX implies it


def gains_from_own_kernels(values: torch.Tensor) -> bool:
    """Whether `winograd` and `dense` should compute on these values."""
    return (
        not torch.compiler.is_compiling()  # exporting too: other runtimes have their own kernels
        and values.device.type == "cpu"
        and not torch.is_autocast_enabled("cpu")
        and suits_own_kernels()
    )


def suits_own_kernels() -> bool:
    """They win with AVX2, and with the AVX-512 of Intel's processors before bfloat16. On an AMD
    with AVX-512, all of which have bfloat16, oneDNN's direct convolution is the faster."""
    return _level() in ("AVX2", "AVX512") and not has_fast_bfloat16()


def has_fast_thin_products() -> bool:
    """Whether MKL multiplies over a batch's few samples faster than `dense` skips their zeros.
    It does on Intel's processors, which are the only ones with AVX-512 but no bfloat16."""
    return _level() == "AVX512" and not has_fast_bfloat16()


def _level() -> str:
    return torch.backends.cpu.get_cpu_capability()
