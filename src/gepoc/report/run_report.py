"""report.html for one run. People e-mail it, so no patient id, UID or path goes in."""

from functools import partial
from pathlib import Path
from typing import Any

from gepoc.data.cohort.cohort import HOLDOUT, count_patients
from gepoc.report import plots
from gepoc.report.methods import methods_paragraph
from gepoc.report.mistakes import gallery
from gepoc.report.page import save_figure, write_page
from gepoc.report.wording import Results
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.fold_record import FoldRecord
from gepoc.store.run import Run


def write_run_report(run: Run, folds: list[FoldRecord], results: Results) -> Path:
    drawings = {}
    if folds:
        curves = {
            "Cross-validation": LabelledPredictions.pooled(run, [record.test for record in folds])
        }
        if held_out := LabelledPredictions.held_out(run, run.final_model(folds)):
            curves["Held-out test"] = held_out
        drawings = {
            "ranges": partial(plots.ranges, results),
            "learning_curves": partial(plots.learning_curves, results),
            "roc": partial(plots.roc, curves),
            "calibration": partial(plots.calibration, curves),
            "confusion_matrix": partial(plots.confusion_matrix, results),
        }
    return write_page(
        run.folder,
        "run.html",
        results=results,
        figures={name: save_figure(run.folder, name, draw) for name, draw in drawings.items()},
        parts=_parts(run, folds),
        left_out=run.cohort.left_out,
        cases=gallery(run, folds),
        methods=methods_paragraph(run, results),
    )


def _parts(run: Run, folds: list[FoldRecord]) -> list[dict[str, Any]]:
    tested = {record.fold: f"fold {position}" for position, record in enumerate(folds, 1)}
    tested[HOLDOUT] = "final model"
    slices = run.cohort.slices
    groups = [
        ("Held out" if part == HOLDOUT else str(part), tested.get(part, "not tested"), members)
        for part, members in slices.groupby("part")
    ]
    return [
        {
            "name": name,
            "tested": when,
            "patients": count_patients(members),
            "slices": [int((members["label"] == label).sum()) for label in run.cohort.classes],
        }
        for name, when, members in [*groups, ("All", "", slices)]
    ]
