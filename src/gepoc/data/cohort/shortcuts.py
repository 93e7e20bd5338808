"""Warns of what a model could learn in place of the finding."""

import numpy as np
import pandas as pd
from scipy import special

from gepoc.data.checks import listing
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices

ATTRIBUTES = {
    "vendor": "vendor",
    "thickness": "slice thickness",
    "kernel": "reconstruction kernel",
    "format": "file format",
    "plane": "plane",
    "posture": "patient's posture",
}
# An association is reported if it is at least this strong (Cramér's V) and unlikely by chance.
WEAKEST_ASSOCIATION = 0.2
SIGNIFICANCE = 0.05


def shortcut_warnings(samples: Samples, slices: Slices) -> list[str]:
    warnings, key = [], slices[samples.key_slice]
    for column, name in ATTRIBUTES.items():
        values = objects(value or "unknown" for value in getattr(key, column))
        if len(set(values)) < 2 or len(set(samples.label)) < 2:
            continue
        counts = pd.crosstab(values, samples.label)
        if _associated(counts):
            commonest = counts.sum(axis=1).nlargest(4).index
            shown = "; ".join(f"{value}: {listing(counts.loc[value])}" for value in commonest)
            warnings.append(
                f"The label goes with the {name} ({shown}). A model may go by that instead."
            )
    warnings += _length_warnings(samples)
    is_at_an_end = np.array([len(set(rows)) < len(rows) for rows in samples.slices])
    counts = pd.crosstab(is_at_an_end, samples.label) if is_at_an_end.any() else pd.DataFrame()
    if min(counts.shape) > 1 and _associated(counts):
        warnings.append(
            "The label goes with lacking a neighbour, as when scans are cropped to their finding "
            f"({listing(counts.iloc[1])}). With data.context, a model may go by that instead."
        )
    if burned_in := slices.burned_in.sum():
        warnings.append(
            f"{burned_in:,} slice(s) declare burned-in text, which may identify the patient or "
            "give the label away."
        )
    return warnings


def _length_warnings(samples: Samples) -> list[str]:
    if len(set(samples.sizes.tolist())) < 2 or len(set(samples.label)) < 2:
        return []
    from scipy.stats import kruskal

    by_class = pd.Series(samples.sizes).groupby(samples.label)
    test = kruskal(*(sizes for _, sizes in by_class))
    if np.sqrt(test.statistic / len(samples)) < WEAKEST_ASSOCIATION or test.pvalue >= SIGNIFICANCE:
        return []
    means = listing(by_class.mean().round().astype(int))
    return [
        f"The label goes with the number of slices in a scan (on average: {means}). A model may "
        "go by that, or by which parts of the body were scanned, instead."
    ]


def _associated(counts: pd.DataFrame) -> bool:
    """By Pearson's test and Cramér's V. SciPy's function for it takes a second to import."""
    observed = counts.to_numpy()
    expected = np.outer(observed.sum(1), observed.sum(0)) / observed.sum()
    statistic = ((observed - expected) ** 2 / expected).sum()
    freedoms = np.subtract(counts.shape, 1)
    strength = np.sqrt(statistic / observed.sum() / freedoms.min())
    p = special.chdtrc(freedoms.prod(), statistic)
    return bool(strength >= WEAKEST_ASSOCIATION and p < SIGNIFICANCE)
