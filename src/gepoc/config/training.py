"""The `model`, `train` and `compute` sections of the config."""

from typing import Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from gepoc.config.base import Settings

Channels = tuple[float, float, float]
POOLS = ("mean", "max", "attention")
# The values of `model.freeze` that leave only a scan's head to train.
WHOLE_ENCODER = ("features", "all_but_last")


class ModelSettings(Settings):
    """Keys other than these are arguments of the `_target_` function."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: str = Field(alias="_target_")
    weights: str
    freeze: str
    # Over a scan's slices. Where slices are classified, it is an argument like any other.
    pool: Any = None
    # Each channel's mean and standard deviation, where the weights' are not ImageNet's usual ones.
    input_statistics: tuple[Channels, Channels] | None = Field(None, alias="_normalise_")

    @field_validator("weights", "freeze", mode="before")
    @classmethod
    def _keywords_in_any_case(cls, value: Any) -> Any:
        word = str(value).lower()
        return word if word in ("none", "imagenet") else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {}) | ({} if self.pool is None else {"pool": self.pool})

    @property
    def title(self) -> str:
        return str(self.options.get("name", self.target.rpartition(".")[2]))


class AugmentationSettings(Settings):
    rotate: float = Field(ge=0, le=180)
    shift: float = Field(ge=0, le=0.5)
    zoom: float = Field(ge=0, le=0.5)
    flip: bool


class TrainSettings(Settings):
    epochs: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    patience: PositiveInt | None
    balance_classes: bool
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    augment: bool
    augmentation: AugmentationSettings
    tested_epoch: Literal["best", "last"] = "best"
    slices_per_scan: PositiveInt = 16

    @property
    def test_batch_size(self) -> int:
        """Without gradients, twice the batch needs less memory than a training step."""
        return 2 * self.batch_size


class ComputeSettings(Settings):
    threads: PositiveInt | None
    deterministic: bool
    compile: bool
    checkpoint_seconds: NonNegativeFloat
