"""Computes results.json and the prediction tables from a run's records."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gepoc.errors import GepocError
from gepoc.io.tables import write_csv
from gepoc.results.cautions import cautions
from gepoc.results.decider import Decider
from gepoc.results.deciding import Withheld
from gepoc.results.exports import mark_exports
from gepoc.results.ledger import Ledger
from gepoc.results.predictions import LabelledPredictions, prediction_columns
from gepoc.results.sets import by_class, by_subgroup, set_figures
from gepoc.results.summary import summarise
from gepoc.store import layout
from gepoc.store.document import Unreadable
from gepoc.store.results import (
    CrossValidatedFigures,
    DecisionRule,
    ExternalFigures,
    ExternalTest,
    Results,
)
from gepoc.store.run import Run


def compute_results(ledger: Ledger, in_full: bool = False) -> Results:
    """Classes, subgroups, calibration and cautions wait for the run's end, unless `in_full`."""
    if not ledger.folds:
        return without_figures(ledger)

    run, summary = ledger.run, summarise(ledger)
    decider, in_full = Decider(ledger), in_full or summary.finished
    tested, validated, held_out = (
        set_figures(decider, run.cohort, each, run.config.split_seed, in_full) if each else None
        for each in (decider.tested(), [_validated(ledger)], ledger.held_out())
    )
    assert tested
    samples = decider.slices(ledger.tested())
    return Results(
        **dict(summary),
        metrics=CrossValidatedFigures(
            **dict(tested),
            per_fold=[fold.figures for fold in ledger.folds],
            per_class=by_class(run, samples) if in_full else {},
            subgroups=by_subgroup(run, samples) if in_full else {},
        ),
        validation=validated,
        test=held_out,
        external=_external_tests(ledger, decider.rule),
        decision=decider.rule,
        cautions=list(cautions(ledger, decider, tested)) if in_full else [],
    )


def without_figures(ledger: Ledger) -> Results:
    """The folds and the stop rule's ranges, which take no resampling."""
    return Results(**dict(summarise(ledger)), metrics=None, validation=None, test=None, external={})


def write_results(ledger: Ledger) -> Results:
    results, write = prepare_results(ledger)
    write()
    return results


def prepare_results(ledger: Ledger) -> tuple[Results, Callable[[], None]]:
    """The results, and what writes them with their tables, whenever it is called."""
    folder, results = ledger.run.folder, compute_results(ledger)
    tables = _prediction_tables(ledger) if ledger.folds else {}
    mark_exports(ledger, results.decision)
    untested = ledger.run.cohort.table().iloc[ledger.untested_rows()]
    by_patient = untested.groupby(["patient", "part"]).size()
    tables[layout.UNTESTED] = by_patient.reset_index(name=f"{results.sample}s")

    def write() -> None:
        for name, table in tables.items():
            if table is None:
                (folder / name).unlink(missing_ok=True)  # of an earlier state of the run
            else:
                write_csv(folder / name, table)
        results.write(folder / layout.RESULTS)

    return results, write


def _validated(ledger: Ledger) -> LabelledPredictions:
    return LabelledPredictions.pooled([fold.validated for fold in ledger.folds])


def _prediction_tables(ledger: Ledger) -> dict[str, pd.DataFrame | None]:
    cohort, decider = ledger.run.cohort, Decider(ledger)

    def table(predictions: LabelledPredictions, *columns: str) -> pd.DataFrame:
        return decider.slices(predictions).table(cohort, ["path", "patient", *columns, "label"])

    tested = table(ledger.tested(), "part").rename(columns={"part": "fold"})
    validated = table(_validated(ledger), "part")
    folds = [each.fold for each in ledger.records for _ in each.validation.rows]
    validated.insert(2, "fold", folds)
    held_out = ledger.held_out()
    return {
        layout.PREDICTIONS: tested,
        layout.VALIDATION_PREDICTIONS: validated,
        layout.TEST_PREDICTIONS: table(held_out[0]) if held_out else None,
        layout.PATIENT_PREDICTIONS: _patients_table(ledger.run, decider),
    }


def _patients_table(run: Run, decider: Decider) -> pd.DataFrame | None:
    try:
        patients = decider.patients(run.cohort, decider.tested())
    except Withheld:
        return None
    sets = [each.samples for each in (run.cohort.undrawn, run.cohort) if each]
    names = {person: name for s in sets for person, name in zip(s.person, s.patient, strict=True)}
    described = pd.DataFrame(
        {
            "patient": [names[person] for person in patients.person],
            "fold": patients.part,
            "label": np.array(run.cohort.classes)[patients.labels],
        },
        dtype=object,
    )
    return described.join(
        prediction_columns(run.cohort.classes, patients.probabilities, patients.called)
    )


def _external_tests(ledger: Ledger, rule: DecisionRule) -> dict[str, ExternalFigures]:
    tests = {}
    for path in sorted((ledger.run.folder / layout.EXTERNAL).glob("[!.]*.json")):
        try:
            test = ExternalTest.read(path)
        except Unreadable as error:
            raise GepocError(f"{error}. Delete it, and evaluate that set again") from None
        outdated = (test.model, test.decision) != (ledger.model_fingerprint(), rule)
        tests[path.stem] = ExternalFigures(**dict(test), outdated=outdated)
    return tests
