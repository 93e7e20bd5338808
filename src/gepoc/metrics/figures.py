"""The figures of one set of cases, as results.json holds them."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from gepoc.metrics.metric import Metric


class Figure(BaseModel, frozen=True):
    """A metric with its 95% interval. Where either is missing, `reason` says why."""

    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    reason: str | None = None

    def less(self, optimism: float) -> "Figure":
        """Corrected for a choice. The upper limit stays, since the correction errs low."""
        value, lower = (max((each or 0) - optimism, 0) for each in (self.value, self.lower))
        return Figure(value=value, lower=lower, upper=self.upper)

    @model_serializer(mode="wrap")
    def _omit_absent_reason(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if key != "reason" or value}


class Calibration(BaseModel, frozen=True):
    """Of one class. A slope under 1 means too sure; an intercept under 0, too high."""

    prevalence: float
    mean_probability: float
    slope: Figure
    intercept: Figure


class Figures(BaseModel):
    """Beside these fields, a `Figure` under the name of each metric."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, Figure] = Field(init=False)

    confusion_matrix: list[list[int]]
    majority_baseline: float
    cases: int
    patients: int

    def chance(self, metric: Metric) -> float:
        """What a model that knows nothing can reach, in a primary metric."""
        assert metric.chance
        return float(metric.chance(np.sum(self.confusion_matrix, axis=1) / self.cases))

    def __getitem__(self, metric: str) -> Figure:
        # A stored external test may be older than the metric.
        return self.__pydantic_extra__.get(metric, Figure(reason="evaluate again for it"))
