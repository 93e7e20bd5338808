"""Computes results.json and the prediction tables from a run's records."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import HOLDOUT, count_patients
from gepoc.io.tables import write_csv
from gepoc.results.predictions import LabelledPredictions
from gepoc.store import layout
from gepoc.store.fold_record import FoldRecord
from gepoc.store.run import Run

Results = dict[str, Any]


def write_results(run: Run, folds: list[FoldRecord]) -> Results:
    results = compute_results(run, folds)
    if folds:
        tested = LabelledPredictions.pooled(run, [record.test for record in folds])
        tested = replace(tested, slices=tested.slices.rename(columns={"part": "fold"}))
        write_csv(
            run.folder / layout.PREDICTIONS, tested.table(["path", "patient", "fold", "label"])
        )
    if held_out := LabelledPredictions.held_out(run, run.final_model(folds)):
        write_csv(
            run.folder / layout.TEST_PREDICTIONS, held_out.table(["path", "patient", "label"])
        )
    else:
        (run.folder / layout.TEST_PREDICTIONS).unlink(missing_ok=True)  # of an earlier final model
    untested = _untested(run, folds).groupby(["patient", "part"]).size()
    write_csv(run.folder / layout.UNTESTED, untested.reset_index(name="slices"))
    layout.write_stored(run.folder / layout.RESULTS, results)
    return results


def compute_results(run: Run, folds: list[FoldRecord]) -> Results:
    """Names no patient, UID or path, so that reports can be built on it."""
    config, final_model = run.config, run.final_model(folds)
    entries = _fold_entries(run, folds)
    stopped_early = not run.needs_another_fold(folds) and len(folds) < config.cv.folds
    untested = _untested(run, folds)
    seconds = [record.training.seconds for record in folds]
    skipped = config.cv.folds - len(folds) if stopped_early else 0
    return {
        "finished": bool(final_model),
        "stopped_early": stopped_early,
        "estimate": _estimate(run, folds),
        "planned_folds": config.cv.folds,
        "group_by": config.cv.group_by,
        "patients_overlap": config.cv.group_by == "slice",
        "synthetic": run.is_synthetic,
        "model": config.model.title,
        "pairs": config.data.pairs,
        "classes": list(run.cohort.classes),
        "positive": run.cohort.classes[1] if len(run.cohort.classes) == 2 else None,
        "warnings": [*run.cohort.warnings, *run_warnings(run)],
        "stopping": config.stopping.model_dump() | {"methods": _first_stops(run, entries)},
        "folds": entries,
        "untested": {"slices": len(untested), "patients": count_patients(untested)},
        **_metrics(run, folds, final_model),
        "weights": run.weights,
        "versions": _versions(folds + final_model),
        "timings": {
            "training_seconds": sum(seconds),
            "saved_seconds": skipped * float(np.mean(seconds)) if skipped else 0.0,
        },
    }


def run_warnings(run: Run) -> list[str]:
    """What a reader of the figures must know, beyond what the cohort warns of."""
    found = []
    if run.is_synthetic:
        found.append("The cohort is synthetic: the figures say nothing about real patients.")
    # The last layer is always new.
    if not run.weights["loaded"]:
        found.append("Training started from random weights, not pretrained ones.")
    elif len(run.weights["random"]) > 1:
        layers = ", ".join(run.weights["random"])
        found.append(f"The starting weights lack these layers, which started at random: {layers}.")
    if stuck := [layer for layer in run.weights["frozen"] if layer in run.weights["random"]]:
        found.append(f"These layers were frozen at random weights: {', '.join(stuck)}.")
    return found


def _versions(records: list[FoldRecord]) -> dict[str, str]:
    """Those that trained the folds; several, if the run was resumed after an upgrade."""
    used = pd.DataFrame([record.training.versions for record in records])
    return {str(name): " and ".join(column.dropna().unique()) for name, column in used.items()}


def _untested(run: Run, folds: list[FoldRecord]) -> pd.DataFrame:
    slices = run.cohort.slices
    return slices[~slices["part"].isin([HOLDOUT, *(record.fold for record in folds)])]


def _estimate(run: Run, folds: list[FoldRecord]) -> dict[str, Any] | None:
    if not folds:
        return None
    estimate = run.config.stop_rule.decide(list(map(run.counts, folds)))
    return {key: getattr(estimate, key) for key in ("mean", "lower", "upper", "method", "reason")}


def _fold_entries(run: Run, folds: list[FoldRecord]) -> list[dict[str, Any]]:
    counts = list(map(run.counts, folds))
    return [
        {
            "fold": record.fold,
            "correct": count.correct,
            "total": count.total,
            "accuracy": count.accuracy,
            "running_mean": float(np.mean([earlier.accuracy for earlier in counts[:done]])),
            "ranges": {
                method: {
                    key: getattr(estimate, key) for key in ("lower", "upper", "midpoint", "stop")
                }
                for method, estimate in run.config.stop_rule.compare(counts[:done]).items()
            },
            "patients": count.patients,
            **{key: value for key, value in vars(record.training).items() if key != "versions"},
        }
        for done, (record, count) in enumerate(zip(folds, counts, strict=True), 1)
    ]


def _first_stops(run: Run, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """After how many folds each method stops; None if not within the folds that were run."""
    return {
        rule.method: {
            "max_width": rule.width_limit,
            "stops_after": next(
                (
                    done
                    for done, fold in enumerate(entries, 1)
                    if fold["ranges"][rule.method]["stop"]
                ),
                None,
            ),
        }
        for rule in run.config.stop_rule.with_others()
    }


def _metrics(run: Run, folds: list[FoldRecord], final_model: list[FoldRecord]) -> dict[str, Any]:
    seed, patient_score = run.config.seed, run.patient_score
    members = [member.folder.name for member in final_model]
    sets: dict[str, Any] = {"metrics": None, "validation": None, "test": None}
    if folds:
        tested = LabelledPredictions.pooled(run, [record.test for record in folds])
        per_fold = [
            {"fold": record.fold}
            | LabelledPredictions.pooled(run, [record.test]).slice_metrics(seed)
            for record in folds
        ]
        sets["metrics"] = tested.metrics(seed, patient_score) | {"per_fold": per_fold}
        validated = LabelledPredictions.pooled(run, [record.validation for record in folds])
        sets["validation"] = validated.metrics(seed, patient_score)
    if held_out := LabelledPredictions.held_out(run, final_model):
        sets["test"] = held_out.metrics(seed, patient_score)
    external = {
        path.stem: layout.read_stored(path)
        for path in sorted((run.folder / layout.EXTERNAL).glob("*.json"))
    }
    for stored in external.values():
        stored["outdated"] = (stored["members"], stored["patient_score"]) != (
            members,
            patient_score,
        )
    return sets | {
        "external": external,
        "final_model": {"kind": run.config.final_model, "members": members},
    }
