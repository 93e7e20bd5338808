"""The base of every typed config section."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and refuses unknown keys. Defaults live in `configs/`, not in subclasses."""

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
