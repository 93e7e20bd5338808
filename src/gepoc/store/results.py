"""results.json and an external test's file. They name no patient, UID or path. Quick to import."""

from pydantic import ConfigDict

from gepoc.metrics.figures import Figures
from gepoc.models.starting_weights import StartingWeights
from gepoc.store.document import Document, Stored


class Training(Stored):
    history: list[dict[str, float]]  # each epoch's figures
    best_epoch: int
    seconds: float
    device: str
    precision: str
    threads: int


class Range(Stored):
    lower: float
    upper: float
    midpoint: float
    stop: bool


class FoldResult(Training):
    fold: int
    correct: int
    total: int
    accuracy: float
    running_mean: float
    ranges: dict[str, Range]  # by method, after this fold
    patients: tuple[tuple[int, int], ...] | None


class Headline(Stored):
    """The mean of the finished folds, and the range of the method that decides."""

    metric: str
    mean: float
    lower: float
    upper: float
    method: str
    reason: str


class FirstStop(Stored):
    max_width: float
    stops_after: int | None  # None if not within the folds that were run


class Stopping(Stored):
    method: str
    max_width: float | None
    confidence: float
    target: float | None
    methods: dict[str, FirstStop]


class Untested(Stored):
    slices: int
    patients: int | None


class Timings(Stored):
    training_seconds: float
    saved_seconds: float


class FinalModel(Stored):
    kind: str
    members: list[str]


class Summary(Stored):
    """The part of the results that needs no resampling, and so is quick to compute."""

    finished: bool
    stopped_early: bool
    estimate: Headline | None
    planned_folds: int
    group_by: str
    patients_overlap: bool
    synthetic: bool
    model: str
    pairs: int | None
    classes: list[str]
    positive: str | None
    warnings: list[str]
    stopping: Stopping
    folds: list[FoldResult]
    untested: Untested
    final_model: FinalModel
    weights: StartingWeights
    versions: dict[str, str]
    timings: Timings


class FoldFigures(Figures):
    fold: int


class PatientFigures(Figures):
    aggregation: str


class SetFigures(Figures):
    patient_level: PatientFigures | None  # None where patients are unknown


class CrossValidatedFigures(SetFigures):
    per_fold: list[FoldFigures]


class ExternalTest(SetFigures, Document):
    model_config = ConfigDict(extra="allow")
    kind = "external"

    members: list[str]
    patient_score: str
    images: str  # their fingerprint
    warnings: list[str]


class ExternalFigures(ExternalTest):
    outdated: bool


class Results(Summary, Document):
    kind = "results"

    metrics: CrossValidatedFigures | None
    validation: SetFigures | None
    test: SetFigures | None
    external: dict[str, ExternalFigures]
