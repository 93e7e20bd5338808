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


class ModelSettings(Settings):
    """Keys other than these are arguments of the `_target_` function."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: str = Field(alias="_target_")
    weights: str
    freeze: str
    # Each channel's mean and standard deviation, where the weights' are not ImageNet's usual ones.
    input_statistics: tuple[Channels, Channels] | None = Field(None, alias="_normalise_")

    @field_validator("weights", "freeze", mode="before")
    @classmethod
    def _keywords_in_any_case(cls, value: Any) -> Any:
        word = str(value).lower()
        return word if word in ("none", "imagenet") else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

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

    @property
    def test_batch_size(self) -> int:
        """Without gradients, twice the batch needs less memory than a training step."""
        return 2 * self.batch_size


class ComputeSettings(Settings):
    threads: PositiveInt | None
    deterministic: bool
    compile: bool
    checkpoint_seconds: NonNegativeFloat
