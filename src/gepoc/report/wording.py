"""Results in words, for the console and the pages."""

from gepoc.metrics.confusion import ACCURACY
from gepoc.metrics.figures import Calibration, Figures
from gepoc.metrics.registry import METRICS, MOST_IMBALANCE
from gepoc.report.formatting import duration, metric_cell, probability, score, span, with_interval
from gepoc.stopping.registry import METHODS, NO_STOP, range_method
from gepoc.store.results import Results, SetFigures, Summary

SEALED = (
    "The held-out figures are kept back, since choosing by them would spoil them. Choose a run "
    "first; `gepoc evaluate RUN --holdout` then opens its figures."
)
MEAN_AND_POOLED = (
    "Mean accuracy is that of the folds. A ranking pools their samples, so the two differ a little."
)


def headline(results: Results) -> str:
    """What to expect of new patients."""
    if not results.metrics:
        return stop_story(results)
    metric = METRICS[results.metric]
    levels: list[str] = []
    for level, figures in by_level(results, results.metrics).items():
        value, interval = metric_cell(metric, figures[metric.name])
        chance = metric.text(figures.chance(metric))
        named = "" if levels or value == "n/a" else "95% interval "
        levels.append(f"{value} by {level} ({named}{interval}; chance {chance})")
    so_far = (
        "" if results.finished else f" after {len(results.folds)} of {results.planned_folds} folds"
    )
    return f"{metric.title}{so_far} is {' and '.join(levels)}."


def by_level(results: Summary, figures: SetFigures) -> dict[str, Figures]:
    """The one to go by comes first."""
    levels = figures.levels(results.sample)
    return dict(reversed(levels.items())) if results.labels_cover_scans else levels


def columns(results: Summary, figures: SetFigures) -> dict[str, Figures]:
    any_finding = figures.patient_level and figures.patient_level.any_finding
    return by_level(results, figures) | (
        {"patient, any finding": any_finding} if any_finding else {}
    )


def estimate_name(metric: str) -> str:
    return f"{'Mean' if metric == ACCURACY.name else 'Pooled'} {METRICS[metric].noun}"


def stop_story(results: Summary) -> str:
    done, planned, estimate = len(results.folds), results.planned_folds, results.estimate
    if not done:
        return f"None of the {planned} folds has finished yet."
    if not estimate:
        return f"After {done} of {planned} folds, a class has not been tested yet."
    mean = f"{estimate_name(results.metric)} is {score(results.metric, estimate.mean)}"
    if done == planned:
        return f"{mean} over all {planned} folds; none was skipped."
    limits = span(results.metric, estimate)
    expected = f"the {range_name(results)} range for all {planned} is {limits}"
    if not results.stopped_early:
        return f"{mean} after {done} of {planned} folds so far; {expected}."
    skipped = "1 fold was" if planned - done == 1 else f"{planned - done} folds were"
    saved = duration(results.timings.saved_seconds)
    return f"{mean} after {done} folds; {expected}, so {skipped} skipped, saving about {saved}."


def range_name(results: Summary) -> str:
    return range_method(results.stopping.method, results.metric).title


def fold_line(results: Summary, done: int) -> str:
    fold, planned, metric = results.folds[done - 1], results.planned_folds, results.metric
    cells = [f"fold {done:>{len(str(planned))}}/{planned} (part {fold.fold})"]
    own, so_far = score(metric, fold.score), score(metric, fold.running_mean)
    if metric == ACCURACY.name:
        cells += [f"{own:>6} ({fold.correct}/{fold.total})", f"mean {so_far}"]
    else:
        cells += [f"{METRICS[metric].noun} {own:>5}", f"pooled {so_far}"]
    if 1 < done < planned:
        cells += [
            f"{METHODS[name].title} {span(metric, limits)}"
            for name, limits in fold.ranges.items()
            if not limits.is_open
        ]
    if done == planned:
        decision = "done"
    elif done == len(results.folds) and results.stopped_early and results.estimate:
        decision = f"stop: {results.estimate.reason}"
    else:
        decision = "go on"
    return "  ".join([*cells, decision])


def other_methods(results: Summary) -> list[str]:
    """Which method stood in, and where each that did not decide would have stopped."""
    stopping, done = results.stopping, len(results.folds)
    sentences = [stopping.note] if stopping.note else []
    for method, outcome in stopping.methods.items():
        if stopping.method == NO_STOP or METHODS[method].title != range_name(results):
            when = f"have stopped after fold {outcome.stops_after}"
            if not outcome.stops_after:
                complete = done >= results.planned_folds - 1
                when = "have run every fold" if complete else f"have gone on past fold {done}"
            limit = f"{100 * outcome.max_width:g} points"
            sentences.append(f"At {limit}, the {METHODS[method].title} method would {when}.")
    return sentences


def calibration(fit: Calibration) -> str:
    return (
        f"Mean probability {fit.mean_probability:.3f} at a prevalence of {fit.prevalence:.3f}; "
        f"calibration slope {with_interval(None, fit.slope)}, "
        f"intercept {with_interval(None, fit.intercept)}."
    )


def undrawn(results: Results) -> list[str]:
    """A draw can miss a patient altogether, so the figures by patient may be of more of them."""
    sets = {"cross-validated": results.metrics, "held-out": results.test}
    counts = [
        f"{own.patient_level.cases} {name}"
        for name, own in sets.items()
        if own and own.patient_level
    ]
    if not (results.pairs and counts):
        return []
    return [
        f"The figures by patient are of {' and '.join(counts)} patients, with all their labelled "
        f"{results.sample}s, drawn or not."
    ]


def thresholds(results: Results) -> list[str]:
    """Those that the final model uses."""
    if not (rule := results.decision):
        return []
    sentences, unit = [], results.sample
    if rule.threshold is not None:
        sentences.append(
            f"The final model calls a finding on a {unit} from a probability of "
            f"{probability(rule.threshold)}. From the second fold on, figures by {unit} are at the "
            "operating point of report.threshold, but the folds' and the stop rule's are at the "
            "networks' own."
        )
    elif max(rule.priors) > MOST_IMBALANCE * min(rule.priors):
        sentences.append(
            f"The classes count as equals, so a {unit} is given the one whose probability is the "
            "largest multiple of its prevalence. That need not be over 0.5."
        )
    if rule.patient_threshold not in (None, rule.threshold):
        sentences.append(
            f"The final model's threshold for patients is {probability(rule.patient_threshold)}."
        )
    return sentences


def withheld(results: Results) -> list[str]:
    """Why figures are missing; each reason once."""
    reasons: dict[str, list[str]] = {}
    for name, figures in evaluation_sets(results).items():
        if figures.patients_withheld:
            reasons.setdefault(figures.patients_withheld, []).append(name)
    notes = [
        f"No figures by patient ({', '.join(names)}): {why}." for why, names in reasons.items()
    ]
    return [*notes, SEALED] if results.holdout_sealed else notes


def untested(results: Summary) -> str:
    left = results.untested
    whose = f" of {left.patients} patients" if left.patients else ""
    return f"{left.slices} {results.sample}s{whose} were not tested; untested.csv lists them."


def evaluation_sets(results: Results) -> dict[str, SetFigures]:
    """Those that test the model; validation figures do not."""
    named: dict[str, SetFigures | None] = {
        "Cross-validation": results.metrics,
        "Held-out test": results.test,
    }
    for name, figures in results.external.items():
        title = "External" if name == "external" else f"External: {name}"
        named[title + (" (outdated)" if figures.outdated else "")] = figures
    return {name: figures for name, figures in named.items() if figures}


def patient_sets(results: Results) -> dict[str, Figures]:
    return {
        name + level.removeprefix("patient"): figures
        for name, each in evaluation_sets(results).items()
        for level, figures in columns(results, each).items()
        if level != results.sample
    }
