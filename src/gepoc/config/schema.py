"""The whole typed config of a run."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from gepoc.config.base import Settings
from gepoc.config.data import DataSettings, Seed, SplitSettings
from gepoc.config.training import POOLS, ComputeSettings, ModelSettings, TrainSettings
from gepoc.metrics.registry import primary_metric
from gepoc.metrics.thresholds import OperatingPoint
from gepoc.stopping.rule import StopRule


class StoppingSettings(Settings):
    method: str
    max_width: float | None
    confidence: float
    target: float | None


class ExecutorSettings(Settings):
    kind: Literal["local", "dask"]
    address: str | None = None
    workers: PositiveInt | None = None


class ReportSettings(Settings):
    patient_score: Literal["auto", "mean", "max"]
    images: Literal["dicom", "all", "none"]
    threshold: str | None = None
    subgroups: tuple[str, ...] | None = None  # None: the usual ones, where DICOM has them

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        _ = self.operating_point
        return self

    @property
    def operating_point(self) -> OperatingPoint | None:
        return None if self.threshold is None else OperatingPoint.parse(self.threshold)

    @field_validator("subgroups", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int) else names


class RaceSettings(Settings):
    margin: float = Field(default=0.01, ge=0, lt=1)


class Config(Settings):
    seed: Seed
    device: str
    output_dir: Path | None
    cache_dir: Path
    final_model: Literal["ensemble", "refit"]
    metric: str = "accuracy"
    tracker: Literal["none", "tensorboard"] = "none"
    data: DataSettings
    cv: SplitSettings
    model: ModelSettings
    train: TrainSettings
    stopping: StoppingSettings
    compute: ComputeSettings
    executor: ExecutorSettings
    report: ReportSettings
    race: RaceSettings = RaceSettings()

    @field_validator("output_dir", "cache_dir")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @field_validator("metric")
    @classmethod
    def _in_any_case(cls, name: str) -> str:
        return name.lower()

    @model_validator(mode="after")
    def _check_stop_rule(self) -> Self:
        self.stop_rule(labels=np.zeros(1))  # both choices of `auto` have the same limits
        return self

    @model_validator(mode="after")
    def _check_scans(self) -> Self:
        pool, is_bundled = self.model.pool, self.model.target.startswith(("gepoc.", "torchvision."))
        if self.data.sample == "scan" and pool not in POOLS:
            raise ValueError(f"model.pool={pool}: choose from {', '.join(POOLS)}")
        if self.data.sample == "scan" and self.compute.compile:
            raise ValueError("compute.compile needs batches of one shape, which scans are not")
        if self.data.sample != "scan" and pool is not None and is_bundled:
            raise ValueError("model.pool pools a scan's slices: add data.sample=scan")
        return self

    @property
    def split_seed(self) -> int:
        """Of the parts, the draw, the fold order and the resamples. `seed` is training's."""
        return self.seed if self.cv.seed is None else self.cv.seed

    def stop_rule(self, labels: np.ndarray) -> StopRule:
        metric = primary_metric(self.metric, labels)
        return StopRule(folds=self.cv.folds, metric=metric, **self.stopping.model_dump())
