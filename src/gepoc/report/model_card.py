"""A few lines that go with a bundle. From the results and from counts, so they name no patient."""

from gepoc.metrics.registry import METRICS
from gepoc.report import wording
from gepoc.report.formatting import with_interval
from gepoc.results.compute import compute_results
from gepoc.results.ledger import Ledger


def model_card(ledger: Ledger) -> str:
    run, results = ledger.run, compute_results(ledger)
    cohort, final, inputs = run.cohort, results.final_model, run.cohort.preprocessing
    counts = (f"{name} {(cohort.samples.label == name).sum():,}" for name in cohort.classes)
    is_known = cohort.samples.has_patient.all()
    patients = f"{cohort.samples.patient_count:,}" if is_known else "unknown"
    windows = ", ".join(f"{level:g}/{width:g}" for level, width in inputs.windows)
    window = f"window {windows}" if cohort.slices.is_ct.any() else "pictures in their own grey"
    lines = [
        f"Model: {final.kind} of {len(final.members)}; starting weights: {run.weights.source}.",
        f"Input: {inputs.unit}s; plane {run.config.data.plane}, {window}, "
        f"{inputs.size} x {inputs.size}.",
        f"Cohort: {patients} patients; {inputs.unit}s by class: {', '.join(counts)}.",
        f"Cross-validation: {wording.headline(results)}",
    ]
    if results.test:
        metric = METRICS[results.metric]
        levels = wording.by_level(results, results.test).items()
        figures = (f"{with_interval(metric, own[metric.name])} by {level}" for level, own in levels)
        lines.append(f"Held out: {metric.noun} {' and '.join(figures)}.")
    lines += [
        *wording.undrawn(results),
        *wording.thresholds(results),
        *results.warnings,
        *results.cautions,
    ]
    lines += [
        f"Versions: {', '.join(f'{name} {number}' for name, number in results.versions.items())}.",
        "For research only. Test it on your own data first, with `gepoc evaluate`.",
    ]
    return f"# {results.model}\n\n" + "".join(f"- {line}\n" for line in lines)
