"""The figures of one set of cases, as results.json holds them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer


class Figure(BaseModel, frozen=True):
    """A metric with its 95% interval. Where either is missing, `reason` says why."""

    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    reason: str | None = None

    @model_serializer(mode="wrap")
    def _omit_absent_reason(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key != "reason" or value}


class Figures(BaseModel):
    """Beside these fields, a `Figure` under the name of each metric."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, Figure] = Field(init=False)

    confusion_matrix: list[list[int]]
    majority_baseline: float
    cases: int
    patients: int

    def __getitem__(self, metric: str) -> Figure:
        # A stored external test may be older than the metric.
        return self.__pydantic_extra__.get(metric, Figure(reason="evaluate again for it"))
