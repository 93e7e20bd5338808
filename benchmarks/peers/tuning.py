"""What PyTorch's tuning guide advises, for both tuned peers."""

import json

import torch
from recipe import MEAN, STD

# By the frozen layers, and then by file: a grid or a sweep computes each slice's once.
_FEATURES = {}

# From Intel's guide, to which PyTorch's refers. Set on import, so that every thread inherits it.
torch.set_flush_denormal(True)


def _precision(recipe):
    """As asked; otherwise half, where the processor computes in it."""
    if recipe.train["precision"] != "auto":
        return recipe.train["precision"]
    if recipe.cuda:
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    has = torch.cpu.get_capabilities()
    is_native = any(
        has.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")
    )  # the last is ARM's
    # oneDNN's answer heeds ONEDNN_MAX_CPU_ISA.
    return "bfloat16" if is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float32"


class Tuned:
    """One network for all folds: channels-last, in mixed precision, and reset in place."""

    def __init__(self, recipe, compile=False):
        if recipe.cuda:
            torch.backends.cudnn.benchmark = True
            torch.set_float32_matmul_precision("high")
        self.recipe, self.precision = recipe, _precision(recipe)
        self.model = recipe.model().to(recipe.device, memory_format=torch.channels_last)
        self.from_features = bool(recipe.frozen) and not recipe.train["augment"]
        self._mean, self._std = torch.tensor([MEAN, STD], device=recipe.device)[..., None, None]
        self._live = list(self.model[1].state_dict().values())
        self._start, self._best = ([tensor.clone() for tensor in self._live] for _ in range(2))
        self.logits = self.model[1] if self.from_features else self._from_images
        if compile or recipe.config["compute"]["compile"]:
            torch.compiler.reset()
            self.logits = torch.compile(self.logits, mode="reduce-overhead")

    def autocast(self):
        dtype = getattr(torch, self.precision)
        return torch.autocast(self.recipe.device, dtype, enabled=dtype != torch.float32)

    def start_fold(self):
        """Returns a new optimiser."""
        torch._foreach_copy_(self._live, self._start)
        return self.recipe.optimiser(self.model, fused=True)

    def keep_as_best(self):
        torch._foreach_copy_(self._best, self._live)

    def restore_best(self):
        torch._foreach_copy_(self._live, self._best)

    @torch.inference_mode()
    def features(self, images):
        """The frozen layers' output for the recipe's slices, which `images` holds."""
        config, paths = self.recipe.config, self.recipe.paths
        key = json.dumps([config["model"], config["seed"], self.recipe.size, self.recipe.window])
        known = _FEATURES.setdefault(key, {})
        missing = [row for row, path in enumerate(paths) if path not in known]
        self.model.eval()
        for rows in (missing[start : start + 32] for start in range(0, len(missing), 32)):
            with self.autocast():
                output = self.model[0](self._normalised(images[rows]))
            known.update(zip((paths[row] for row in rows), output, strict=True))
        return torch.stack([known[path] for path in paths])

    def _from_images(self, images):
        return self.model(self._normalised(images))

    def _normalised(self, images):
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
