"""Which class stands for slices that show nothing, and so yields to any finding."""

from collections.abc import Sequence

import pandas as pd

from gepoc.data.cohort.cohort import SplitCohort
from gepoc.data.labels.classes import class_key, names_an_absence

# Of the patients with several labels, nearly all have the background among them.
NEARLY_ALL = 0.9


def background_class(cohort: SplitCohort, outside_range: str | None) -> int | None:
    """The negative of two classes. Of more, the one that its name or its spread makes evident."""
    if (named := named_background(cohort.classes, outside_range)) is not None:
        return named
    held = classes_by_patient(cohort)
    mixed = held[held.sum(axis=1) > 1]
    everywhere = [name for name in held if mixed[name].mean() >= NEARLY_ALL]
    return cohort.classes.index(everywhere[0]) if len(everywhere) == 1 else None


def named_background(classes: Sequence[str], outside_range: str | None) -> int | None:
    if len(classes) == 2:
        return 0
    for candidates in (
        [name for name in classes if outside_range and class_key(name) == class_key(outside_range)],
        [name for name in classes if names_an_absence(name)],
    ):
        if len(candidates) == 1:
            return classes.index(candidates[0])
    return None


def classes_by_patient(cohort: SplitCohort) -> pd.DataFrame:
    """Patients x classes: whether the patient has a slice of it, drawn or not."""
    sets = [each.samples for each in (cohort, cohort.undrawn) if each]
    pairs = pd.concat(pd.DataFrame({"person": s.person, "label": s.label}) for s in sets)
    return pairs.value_counts().unstack(fill_value=0) > 0
