"""results.json and an external test's file. They name no patient, UID or path. Quick to import."""

from pydantic import ConfigDict, Field

from gepoc.metrics.figures import Calibration, Figures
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

    @property
    def is_open(self) -> bool:
        return (self.lower, self.upper) == (0, 1)


class FoldResult(Training):
    fold: int
    correct: int
    total: int
    accuracy: float
    # Of the run's metric: this fold's, and that of the folds so far. None while a class is missing.
    score: float | None
    running_mean: float | None
    ranges: dict[str, Range]  # by method, after this fold
    patients: tuple[tuple[int, int], ...] | None


class Headline(Stored):
    """The metric of the finished folds, and the range of the method that decides."""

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
    note: str | None = None  # if another method stands in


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
    metric: str
    estimate: Headline | None
    planned_folds: int
    sample: str = "slice"  # or scan: what the figures beside `patient_level` count
    # Slices were classified, by default, although their labels are those of whole scans.
    labels_cover_scans: bool = False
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
    holdout_sealed: bool = False
    weights: StartingWeights
    versions: dict[str, str]
    timings: Timings


class FoldFigures(Figures):
    fold: int


class PatientFigures(Figures):
    aggregation: str
    any_finding: Figures | None = None  # against the background, if there are several findings


class SetFigures(Figures):
    patient_level: PatientFigures | None
    patients_withheld: str | None = None  # why there is no `patient_level`
    calibration: Calibration | None = None  # of two classes, once the run has ended

    def levels(self, sample: str) -> dict[str, Figures]:
        """By sample, and by patient unless each patient is one scan."""
        patients = self.patient_level
        if not patients or (sample == "scan" and patients.cases == self.cases):
            return {sample: self}
        return {sample: self, "patient": patients}


class ClassFigures(Figures):
    """One class against the rest."""

    calibration: Calibration


class CrossValidatedFigures(SetFigures):
    per_fold: list[FoldFigures]
    per_class: dict[str, ClassFigures] = Field(default_factory=dict)
    subgroups: dict[str, dict[str, Figures]] = Field(default_factory=dict)  # by trait and group


class DecisionRule(Stored):
    """How the final model's probabilities become classes. Thresholds are on all findings' sum."""

    # The classes' shares that the probabilities fit. With no threshold, the prediction is the
    # class whose probability is the largest multiple of its prior.
    priors: list[float]
    background: int | None  # the class that any finding outranks
    threshold: float | None
    patient_score: str
    patient_threshold: float | None
    most_slices: int | None  # of one patient, among those that it was fitted on


class ExternalTest(SetFigures, Document):
    model_config = ConfigDict(extra="allow")
    kind = "external"

    members: list[str]
    patient_score: str
    model: str | None = None  # the final model's fingerprint
    decision: DecisionRule | None = None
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
    decision: DecisionRule | None = None
    cautions: list[str] = Field(default_factory=list)  # what the figures themselves warn of
