"""report.html for one run. People e-mail it, so no patient id, UID or path goes in."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.split import HOLDOUT
from gepoc.metrics.registry import METRICS
from gepoc.report import plots
from gepoc.report.methods import methods_paragraph
from gepoc.report.mistakes import gallery
from gepoc.report.page import save_figure, write_page
from gepoc.results.ledger import Ledger
from gepoc.store.results import Results


class _Part(NamedTuple):
    name: str
    tested: str
    patients: int | None
    slices: list[int]  # by class


def write_run_report(ledger: Ledger, results: Results) -> Path:
    run, drawings = ledger.run, {}
    if results.estimate and results.metrics:
        curves = {"Cross-validation": ledger.tested()}
        if held_out := ledger.held_out():
            curves["Held-out test"] = held_out
        drawings = {
            "ranges": partial(plots.ranges, results, METRICS[results.estimate.metric]),
            "learning_curves": partial(plots.learning_curves, results),
            "roc": partial(plots.roc, curves),
            "calibration": partial(plots.calibration, curves),
            "confusion_matrix": partial(plots.confusion_matrix, results.metrics, results.classes),
        }
    return write_page(
        run.folder,
        "run.html",
        results=results,
        figures={name: save_figure(run.folder, name, draw) for name, draw in drawings.items()},
        parts=_parts(ledger),
        left_out=run.cohort.remarks.left_out,
        cases=gallery(run, ledger.records),
        methods=methods_paragraph(run, results),
    )


def _parts(ledger: Ledger) -> list[_Part]:
    cohort = ledger.run.cohort
    tested = {each.fold: f"fold {position}" for position, each in enumerate(ledger.records, 1)}
    tested[HOLDOUT] = "final model"

    def row(name: str, when: str, samples: Samples) -> _Part:
        counts = [int((samples.label == label).sum()) for label in cohort.classes]
        return _Part(name, when, samples.patient_count, counts)

    return [
        row(
            "Held out" if part == HOLDOUT else str(part),
            tested.get(part, "not tested"),
            cohort.samples[cohort.split.parts == part],
        )
        for part in np.unique(cohort.split.parts).tolist()
    ] + [row("All", "", cohort.samples)]
