"""report.html for one run. People e-mail it, so no patient id, UID or path goes in."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from gepoc.io.helpers import share_out
from gepoc.io.tables import write_csv
from gepoc.report import cohort_tables, curves, flow, plots
from gepoc.report.checklist import answered_items
from gepoc.report.curves import Curve
from gepoc.report.methods import methods_paragraph
from gepoc.report.mistakes import gallery
from gepoc.report.page import save_figure, write_page
from gepoc.results.decider import Decider
from gepoc.results.evidence import tested_evidence
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.results import Results


def write_run_report(ledger: Ledger, results: Results) -> Path:
    run, drawings = ledger.run, _drawings(ledger, results)
    characteristics, cases = cohort_tables.characteristics(run), gallery(ledger)
    if results.sample == "scan" and ledger.folds:
        write_csv(run.folder / layout.SLICE_EVIDENCE, tested_evidence(ledger))
    has_traits = bool(characteristics.keys() - {"Scans", "Slices", "Patients"})
    savings = [partial(save_figure, run.folder, *drawing) for drawing in drawings.items()]
    return write_page(
        run.folder,
        "run.html",
        results=results,
        figures=dict(zip(drawings, share_out(savings), strict=True)),
        characteristics=characteristics,
        parts=cohort_tables.parts(ledger),
        cases=cases,
        chose_epochs=run.config.train.tested_epoch == "best",
        methods=methods_paragraph(run, results),
        checklist=answered_items(results, has_traits, any(c.label != c.prediction for c in cases)),
    )


def _drawings(ledger: Ledger, results: Results) -> dict[str, Callable[[], Figure]]:
    if not (metrics := results.metrics):
        return {}
    tested, is_binary = ledger.tested(), len(results.classes) == 2
    by_patient, patient_count = {}, metrics.patient_level.cases if metrics.patient_level else None
    if is_binary:
        by_slice = {f"By {results.sample}": Curve(tested, 1, metrics)}
        if results.test:
            by_slice[f"Held-out {results.sample}s"] = Curve(ledger.held_out()[0], 1, results.test)
        if metrics.patient_level and "patient" in metrics.levels(results.sample):
            decider = Decider(ledger)
            patients = decider.patients(ledger.run.cohort, decider.tested())
            by_patient["By patient"] = Curve(patients, 1, metrics.patient_level)
    else:
        by_slice = {
            name: Curve(tested, results.classes.index(name), figures)
            for name, figures in metrics.per_class.items()
        }
    return {
        "roc": partial(curves.roc, by_slice | by_patient, with_band=is_binary),
        "calibration": partial(curves.calibration, by_slice),
        "confusion_matrix": partial(plots.confusion_matrix, metrics, results.classes),
        "ranges": partial(plots.ranges, results),
        "flow": partial(flow.diagram, flow.stages(ledger, patient_count)),
        "learning_curves": partial(plots.learning_curves, results),
    }
