"""The base of every typed config section."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and refuses unknown keys.

    Today's defaults live in `configs/`. A default in a subclass is something else: the value that
    runs stored before the setting existed imply. It lets them load, and keeps their identity, so
    it must never change.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    """Nested sections as one level of dotted keys, as overrides name them."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differing(settings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each of the flat settings, without the keys on which they all agree."""
    return [
        {key: value for key, value in own.items() if any(s.get(key) != value for s in settings)}
        for own in settings
    ]
