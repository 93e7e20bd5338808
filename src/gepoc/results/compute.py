"""Computes results.json and the prediction tables from a run's records."""

from gepoc.io.tables import write_csv
from gepoc.results.ledger import Ledger
from gepoc.results.predictions import patient_score
from gepoc.results.summary import summarise
from gepoc.store import layout
from gepoc.store.results import CrossValidatedFigures, ExternalFigures, ExternalTest, Results
from gepoc.store.run import Run


def compute_results(ledger: Ledger) -> Results:
    run, summary, held_out = ledger.run, summarise(ledger), ledger.held_out()
    metrics = validation = None
    if ledger.folds:
        per_fold = [fold.figures for fold in ledger.folds]
        metrics = CrossValidatedFigures(**dict(ledger.tested().figures(run)), per_fold=per_fold)
        validation = ledger.validated().figures(run)
    return Results(
        **dict(summary),
        metrics=metrics,
        validation=validation,
        test=held_out.figures(run) if held_out else None,
        external=_external_tests(run, summary.final_model.members),
    )


def write_results(ledger: Ledger) -> Results:
    folder, results = ledger.run.folder, compute_results(ledger)
    if ledger.folds:
        tested = ledger.tested().table(["path", "patient", "part", "label"])
        write_csv(folder / layout.PREDICTIONS, tested.rename(columns={"part": "fold"}))
    if held_out := ledger.held_out():
        write_csv(folder / layout.TEST_PREDICTIONS, held_out.table(["path", "patient", "label"]))
    else:
        (folder / layout.TEST_PREDICTIONS).unlink(missing_ok=True)  # of an earlier final model
    untested = ledger.run.cohort.table().iloc[ledger.untested_rows()]
    by_patient = untested.groupby(["patient", "part"]).size().reset_index(name="slices")
    write_csv(folder / layout.UNTESTED, by_patient)
    results.write(folder / layout.RESULTS)
    return results


def _external_tests(run: Run, members: list[str]) -> dict[str, ExternalFigures]:
    tests = {}
    for path in sorted((run.folder / layout.EXTERNAL).glob("*.json")):
        test = ExternalTest.read(path)
        outdated = (test.members, test.patient_score) != (members, patient_score(run))
        tests[path.stem] = ExternalFigures(**dict(test), outdated=outdated)
    return tests
