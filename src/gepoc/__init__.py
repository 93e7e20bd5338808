"""Cross-validate CT classifiers, and skip the folds that would not change the answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gepoc.errors import GepocError

if TYPE_CHECKING:
    from gepoc.api.commands import compare, inspect, race, train
    from gepoc.api.commands import open as open
    from gepoc.data.formats.registry import read_ct
    from gepoc.inference.prediction import predict
    from gepoc.stopping.racing import survivors
    from gepoc.stopping.rule import estimate, estimate_metric
    from gepoc.stopping.scikit import cross_validate

# Without `open`, which `import *` would put in place of the built-in.
__all__ = [
    "GepocError",
    "compare",
    "cross_validate",
    "estimate",
    "estimate_metric",
    "inspect",
    "predict",
    "race",
    "read_ct",
    "survivors",
    "train",
]

# Imported on first use, so that `estimate` never pays for torch.
_HOMES = {
    **dict.fromkeys(["compare", "inspect", "open", "race", "train"], "gepoc.api.commands"),
    "cross_validate": "gepoc.stopping.scikit",
    "estimate": "gepoc.stopping.rule",
    "estimate_metric": "gepoc.stopping.rule",
    "predict": "gepoc.inference.prediction",
    "read_ct": "gepoc.data.formats.registry",
    "survivors": "gepoc.stopping.racing",
}


def __dir__() -> list[str]:
    return ["GepocError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gepoc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
