"""Where a run stands, without the metrics."""

import numpy as np
import pandas as pd

from gepoc.results.ledger import Ledger
from gepoc.store.fold_record import FoldRecord
from gepoc.store.results import (
    FinalModel,
    FirstStop,
    Headline,
    Stopping,
    Summary,
    Timings,
    Untested,
)
from gepoc.store.run import Run


def summarise(ledger: Ledger) -> Summary:
    run, final_model = ledger.run, ledger.final_model()
    config, classes, rule = run.config, run.cohort.classes, run.stop_rule
    untested = run.cohort.samples[ledger.untested_rows()]
    return Summary(
        finished=bool(final_model),
        stopped_early=ledger.stopped_early,
        metric=rule.metric,
        estimate=_headline(ledger),
        planned_folds=config.cv.folds,
        sample=run.cohort.preprocessing.unit,
        labels_cover_scans=labels_cover_scans(run),
        group_by=config.cv.group_by,
        patients_overlap=config.cv.group_by == "slice",
        synthetic=run.is_synthetic,
        model=config.model.title,
        pairs=config.data.pairs,
        classes=list(classes),
        positive=classes[1] if len(classes) == 2 else None,
        warnings=[*run.cohort.remarks.warnings, *run_warnings(run)],
        stopping=Stopping(
            method=rule.method,
            max_width=rule.width_limit or None,
            confidence=rule.confidence,
            target=rule.target,
            methods=_first_stops(ledger),
            note=rule.stand_in_note(),
        ),
        folds=[fold.result for fold in ledger.folds],
        untested=Untested(slices=len(untested), patients=untested.patient_count),
        final_model=FinalModel(
            kind=config.final_model, members=[member.folder.name for member in final_model]
        ),
        holdout_sealed=run.is_sealed,
        weights=run.weights,
        versions=_versions(ledger.records + final_model),
        timings=_timings(ledger),
    )


def labels_cover_scans(run: Run) -> bool:
    """Whether slices took the labels of whole scans, without anyone having chosen that."""
    is_chosen = run.config.data.sample or run.is_synthetic
    return not is_chosen and run.cohort.slices_take_scan_labels


def run_warnings(run: Run) -> list[str]:
    """What a reader of the figures must know, beyond what the cohort warns of."""
    found = []
    if run.is_synthetic:
        found.append("The cohort is synthetic: the figures say nothing about real patients.")
    if not run.weights.loaded:
        found.append("Training started from random weights, not pretrained ones.")
    elif len(run.weights.random) > run.weights.has_new_head:
        layers = ", ".join(run.weights.random)
        found.append(f"The starting weights lack these layers, which started at random: {layers}.")
    if run.weights.surplus:
        found.append(
            f"The file of starting weights has {run.weights.surplus} more layers than "
            f"{run.config.model.title}. If it is of another network, choose that as the model."
        )
    if stuck := [layer for layer in run.weights.frozen if layer in run.weights.random]:
        found.append(f"These layers were frozen at random weights: {', '.join(stuck)}.")
    if labels_cover_scans(run):
        found.append(
            "The labels are those of whole scans, and each slice is trained and scored against its "
            "scan's, whether or not it shows the finding. Go by the figures by patient. "
            "data.sample=scan classifies the scans themselves; data.sample=slice says that every "
            "slice shows its label."
        )
    return found


def _headline(ledger: Ledger) -> Headline | None:
    if not ledger.folds or np.isnan(ledger.folds[-1].estimate.mean):
        return None
    last = ledger.folds[-1].estimate
    return Headline(
        metric=last.metric,
        mean=last.mean,
        lower=last.lower,
        upper=last.upper,
        method=last.method,
        reason=last.reason,
    )


def _first_stops(ledger: Ledger) -> dict[str, FirstStop]:
    def first_stop(method: str) -> int | None:
        stops = [fold.result.ranges[method].stop for fold in ledger.folds]
        return stops.index(True) + 1 if any(stops) else None

    return {
        rule.deciding: FirstStop(max_width=rule.width_limit, stops_after=first_stop(rule.deciding))
        for rule in ledger.run.stop_rule.with_others()
    }


def _timings(ledger: Ledger) -> Timings:
    seconds = [record.training.seconds for record in ledger.records]
    skipped = len(ledger.run.tasks) - len(seconds) if ledger.stopped_early else 0
    # The first fold also pays for warming up, which a skipped one would not.
    saved = skipped * float(np.mean(seconds[1:] or seconds)) if skipped else 0.0
    return Timings(training_seconds=sum(seconds), saved_seconds=saved)


def _versions(records: list[FoldRecord]) -> dict[str, str]:
    """Those that trained the folds; several, if the run was resumed after an upgrade."""
    used = pd.DataFrame([record.training.versions for record in records])
    return {str(name): " and ".join(column.dropna().unique()) for name, column in used.items()}
