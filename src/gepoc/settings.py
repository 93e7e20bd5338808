"""The base of every typed config section."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and refuses unknown keys. Defaults live in `configs/`, not in subclasses."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )
