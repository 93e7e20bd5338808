"""Splits samples by a trait into groups that are too large to single anyone out."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gepoc.data.cohort.traits import USUAL, trait
from gepoc.data.labels.classes import class_names
from gepoc.data.labels.rows import NO_LABEL
from gepoc.io.tables import column_key
from gepoc.store.run import Run

FEWEST_PATIENTS = 5
AGE_BANDS = {"under 18": 18, "18-39": 40, "40-59": 60, "60-79": 80, "80 and over": np.inf}
# A column with more numbers than this holds measurements, not codes.
MOST_CODES = 8


def subgroups(run: Run, rows: np.ndarray) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Each trait that the report shows, with the places in `rows` of each of its groups."""
    samples, asked = run.cohort.samples[rows], run.config.report.subgroups
    for name in USUAL if asked is None else asked:
        values = trait(name, samples, run.cohort.slices)
        groups = {}
        if samples.has_patient.all() and pd.notna(values).any():
            groups = _pooled(_named(name, values), samples.person)
        if groups or asked:
            yield name, groups


def as_numbers(name: str, values: np.ndarray) -> pd.Series:
    """The known values, by their places; NaN where one is no number."""
    text = _known(values).str.replace(",", ".")
    if column_key(name) == "age":  # anonymisers write `90+` or `>89`, and DICOM `064Y`
        text = text.str.replace(r"(?i)^[<>≥]=?|(\+|y|years?)$", "", regex=True).str.strip()
    return pd.to_numeric(text, errors="coerce")


def _known(values: np.ndarray) -> pd.Series:
    text = pd.Series(values).dropna().astype(str)
    return text[~text.str.casefold().isin(NO_LABEL)]


def _named(name: str, values: np.ndarray) -> pd.Series:
    """Each sample's group; the categories are in the order to show them."""
    text, numbers = _known(values), as_numbers(name, values)
    if numbers.notna().all() and column_key(name) == "age":
        edges = [-np.inf, *AGE_BANDS.values()]
        groups = pd.cut(numbers, edges, right=False, labels=list(AGE_BANDS))
    elif numbers.notna().all() and numbers.nunique() > MOST_CODES:
        low, high = numbers.quantile([1 / 3, 2 / 3])
        first, second = (f"{edge:{'.3g' if abs(edge) < 100 else '.0f'}}" for edge in (low, high))
        bands = {f"under {first}": low, f"{first} to {second}": high}
        bands = {band: edge for band, edge in bands.items() if low < high or "under" in band}
        bands[f"{second} and over"] = np.inf
        groups = pd.cut(numbers, [-np.inf, *bands.values()], right=False, labels=list(bands))
    else:
        groups = text.map(class_names(text, None)).astype("category")
    order = list(dict.fromkeys([*groups.cat.categories, "unknown"]))
    return groups.cat.set_categories(order).reindex(range(len(values)), fill_value="unknown")


def _pooled(named: pd.Series, people: np.ndarray) -> dict[str, np.ndarray]:
    """Small groups are pooled, if need be with the smallest other: totals would give them away."""

    def patients(places: np.ndarray) -> int:
        return len(set(people[places]))

    every = {name: np.flatnonzero(named == name) for name in named.cat.categories}
    shown = {name: own for name, own in every.items() if patients(own) >= FEWEST_PATIENTS}
    rest = np.flatnonzero(~named.isin(list(shown)))
    if patients(rest) >= FEWEST_PATIENTS:
        shown["all others"] = rest
    elif len(rest) and shown:
        smallest = min(shown, key=lambda name: patients(shown[name]))
        shown[f"{smallest} and others"] = np.union1d(shown.pop(smallest), rest)
    return shown if len(shown) > 1 else {}
