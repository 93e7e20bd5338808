"""Results in words, for the console and the pages."""

from gepoc.metrics.registry import METRICS
from gepoc.report.formatting import duration, percent, span
from gepoc.stopping.registry import METHODS, range_method
from gepoc.store.results import PatientFigures, Results, SetFigures, Summary


def answer(results: Summary) -> str:
    done, planned, estimate = len(results.folds), results.planned_folds, results.estimate
    if not estimate:
        return f"None of the {planned} folds has finished yet."
    mean = f"Mean {METRICS[estimate.metric].noun} is {percent(estimate.mean)}"
    if done == planned:
        return f"{mean} over all {planned} folds; none was skipped."
    expected = f"the {range_name(results)} range for all {planned} is {span(estimate)}"
    if not results.stopped_early:
        return f"{mean} after {done} of {planned} folds so far; {expected}."
    skipped = "1 fold was" if planned - done == 1 else f"{planned - done} folds were"
    saved = duration(results.timings.saved_seconds)
    return f"{mean} after {done} folds; {expected}, so {skipped} skipped, saving about {saved}."


def range_name(results: Summary) -> str:
    return range_method(results.stopping.method, "accuracy").title


def fold_line(results: Summary, done: int) -> str:
    fold, planned = results.folds[done - 1], results.planned_folds
    cells = [
        f"fold {done:>{len(str(planned))}}/{planned} (part {fold.fold})",
        f"{percent(fold.accuracy):>6} ({fold.correct}/{fold.total})",
        f"mean {percent(fold.running_mean)}",
    ]
    if 1 < done < planned:
        cells += [f"{METHODS[method].title} {span(r)}" for method, r in fold.ranges.items()]
    if done == planned:
        decision = "done"
    elif done == len(results.folds) and results.stopped_early and results.estimate:
        decision = f"stop: {results.estimate.reason}"
    else:
        decision = "go on"
    return "  ".join([*cells, decision])


def other_methods(results: Summary) -> list[str]:
    """Where each method that did not decide would have stopped."""
    sentences, done = [], len(results.folds)
    for method, outcome in results.stopping.methods.items():
        if method != results.stopping.method:
            when = f"have stopped after fold {outcome.stops_after}"
            if not outcome.stops_after:
                complete = done >= results.planned_folds - 1
                when = "have run every fold" if complete else f"have gone on past fold {done}"
            limit = f"{100 * outcome.max_width:g} points"
            sentences.append(f"At {limit}, the {METHODS[method].title} method would {when}.")
    return sentences


def untested(results: Summary) -> str:
    left = results.untested
    whose = f" of {left.patients} patients" if left.patients else ""
    return f"{left.slices} slices{whose} were not tested; untested.csv lists them."


def evaluation_sets(results: Results) -> dict[str, SetFigures]:
    named: dict[str, SetFigures | None] = {
        "Validation": results.validation,
        "Cross-validation": results.metrics,
        "Held-out test": results.test,
    }
    for name, figures in results.external.items():
        title = "External" if name == "external" else f"External: {name}"
        named[title + (" (outdated)" if figures.outdated else "")] = figures
    return {name: figures for name, figures in named.items() if figures}


def patient_sets(results: Results) -> dict[str, PatientFigures]:
    sets = evaluation_sets(results).items()
    return {name: figures.patient_level for name, figures in sets if figures.patient_level}
