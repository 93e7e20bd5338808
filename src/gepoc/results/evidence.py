"""Tables of the slices that drove the decisions on scans."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import Cohort
from gepoc.metrics.evidence import KEY_SLICES, by_scan, explained_classes
from gepoc.metrics.metric import predicted_classes
from gepoc.results.ledger import Ledger


def evidence_table(
    cohort: Cohort,
    rows: np.ndarray,
    called: np.ndarray,
    evidence: np.ndarray,
    classes: tuple[str, ...],
) -> pd.DataFrame:
    """A row for each slice of these scans, indexed by the scan's place among them."""
    samples, explained = cohort.samples[rows], explained_classes(called, len(classes))
    scans = samples.members()[0]
    table = replace(cohort, samples=samples).as_slices().table().set_axis(scans)
    table["speaks_for"] = np.array(classes, object)[explained[scans]]
    table["evidence"] = np.concatenate(by_scan(evidence, samples.sizes, explained))
    ranks = table.groupby(level=0)["evidence"].rank(method="first", ascending=False)
    return table.drop(columns="label").assign(rank=ranks.to_numpy(int))


def tested_evidence(ledger: Ledger) -> pd.DataFrame:
    cohort, tests = ledger.run.cohort, (record.test for record in ledger.records)
    return pd.concat(
        evidence_table(
            cohort, test.rows, predicted_classes(test.probabilities), test.evidence, cohort.classes
        )
        for test in tests
    )


def key_slices(table: pd.DataFrame) -> pd.Series:
    """For each scan, those with most evidence: their files, or their numbers in a volume."""

    def named(slices: pd.DataFrame) -> str:
        top = slices.nsmallest(KEY_SLICES, "rank")
        if slices["path"].nunique() < len(slices):
            return "; ".join(map(str, top["instance"].fillna(top["frame"])))
        return "; ".join(path.rpartition("/")[2] for path in top["path"])

    return pd.Series({scan: named(slices) for scan, slices in table.groupby(level=0)}, dtype=object)
