"""The `data:` and `cv:` sections of the config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gepoc.config.base import Settings

# Level and width, in Hounsfield units.
Window = tuple[float, float]
WINDOW_PRESETS: dict[str, Window] = {
    "abdomen": (40, 400),
    "soft_tissue": (40, 400),
    "liver": (60, 150),
    "mediastinum": (50, 350),
    "lung": (-600, 1500),
    "bone": (400, 1800),
    "brain": (40, 80),
    "subdural": (75, 215),
    "stroke": (40, 40),
}
# A fold tests on one part, validates on another and trains on the rest.
FEWEST_FOLDS = 3
# Any other `cv.group_by` is a column.
GROUPINGS = ("patient", "slice")

# YAML and Hydra turn an unquoted `True` into a boolean.
Label = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
]
# Strict, or `true` would pass as 1.
Whole = Annotated[int, Field(strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Columns(Settings):
    """The label table's column for each role. None finds it by its usual names, and `none` says
    that the table has no such column."""

    label: str | None
    path: str | None
    uid: str | None
    series: str | None
    study: str | None = None
    patient: str | None
    slices: str | None
    first: str | None
    last: str | None


class DataSettings(Settings):
    name: str = Field(min_length=1)
    root: Path | None
    labels: Path | None
    columns: Columns
    path_template: str | None
    outside_range: Label | None
    comma_means: Literal["range", "list"] | None = None
    masks: Annotated[str, Field(min_length=1)] | None = None
    segments: Annotated[tuple[Label, ...], Field(min_length=1)] | None = None
    mask_area: float = Field(default=0, ge=0)
    unmasked: Literal["negative", "skip"] | None = None
    patient_folder: Whole | None
    check_patients: bool = True
    rename: dict[Label, Label | None] | None
    positive: Label | None
    plane: Literal["axial", "coronal", "sagittal", "any"]
    sample: Literal["slice", "scan"] | None = None  # None: slices, though nobody chose them
    context: Annotated[Whole, Field(ge=0)] = 0
    pairs: Annotated[Whole, Field(ge=1)] | None
    picture_offset: float | None = None
    check_values: bool = True
    window: tuple[Window, ...]
    size: Annotated[Whole, Field(ge=8, le=2048)]

    @field_validator("root", "labels")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()

    @field_validator("root", "labels", mode="before")
    @classmethod
    def _folder_named_by_a_number(cls, path: Any) -> Any:
        if path == "":
            raise ValueError("is empty; give a path")
        return str(path) if type(path) is int else path

    @field_validator("segments", mode="before")
    @classmethod
    def _one_segment_is_a_list(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int) else names

    @field_validator("window", mode="before")
    @classmethod
    def _resolve_windows(cls, value: Any) -> list[Window]:
        several = isinstance(value, list | tuple) and not any(
            isinstance(item, int | float) for item in value
        )
        windows = [_resolve_window(window) for window in (value if several else [value])]
        if len(windows) not in (1, 3):
            raise ValueError(f"give one window or three, not {len(windows)}")
        return windows

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        # Hydra lets no `root: ???` replace the default's null, which would run the demo.
        if (self.labels or self.masks) is not None and self.root is None:
            raise ValueError("data.root must be set: add data.root=DIR, the folder of images")
        if self.patient_folder == 0:
            raise ValueError("patient_folder counts from 1 below the root, or -1 above the file")
        if self.context and len(self.window) > 1:
            raise ValueError("context fills the three channels, so give one window, not three")
        if self.path_template and self.columns.path:
            raise ValueError("give path_template or columns.path, not both")
        if self.masks is None and (self.segments or self.mask_area or self.unmasked):
            raise ValueError("segments, mask_area and unmasked need masks: data.masks")
        about_table = [
            self.path_template,
            self.outside_range,
            self.comma_means,
            *self.columns.model_dump().values(),
        ]
        if self.labels is None and any(about_table):
            raise ValueError(
                "columns, path_template, comma_means and outside_range need a table: data.labels"
            )
        return self


class SplitSettings(Settings):
    folds: Annotated[Whole, Field(ge=FEWEST_FOLDS)]
    group_by: str = Field(min_length=1)  # patient, slice or a column
    holdout: float = Field(ge=0, lt=1)
    seed: Seed | None = None  # None: the run's own seed
    part_column: Annotated[str, Field(min_length=1)] | None = None
    held_out: str | None = None  # COLUMN:VALUE

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.held_out is not None and not all(self.held_out.rpartition(":")):
            raise ValueError("write held_out as COLUMN:VALUE, such as site:B or is_test:1")
        if self.part_column and self.group_column:
            raise ValueError("part_column gives the parts, so group_by cannot be a column too")
        return self

    @property
    def by_patient(self) -> bool:
        """Whether a patient stays in one part. A column's groups hold whole patients."""
        return self.group_by != "slice"

    @property
    def group_column(self) -> str | None:
        return None if self.group_by in GROUPINGS else self.group_by

    @property
    def columns(self) -> list[str]:
        """Those of the label table that the split goes by."""
        held_out = self.held_out and self.held_out.rpartition(":")[0]
        return list(filter(None, (self.part_column, self.group_column, held_out)))

    @property
    def parts(self) -> int:
        return self.folds + bool(self.holdout)


def _resolve_window(window: Any) -> Window:
    if isinstance(window, str) and window.lower() in WINDOW_PRESETS:
        return WINDOW_PRESETS[window.lower()]
    try:
        level, width = map(float, window.split("/") if isinstance(window, str) else window)
    except (TypeError, ValueError):
        raise ValueError(
            f"{window!r} is not a window; give LEVEL/WIDTH or one of {', '.join(WINDOW_PRESETS)}"
        ) from None
    if width <= 0:
        raise ValueError(f"a window's width must be positive, not {width:g}; the level comes first")
    return level, width
