"""The flow diagram: from the files that were found to the samples that were tested."""

import textwrap
from typing import NamedTuple

from matplotlib.figure import Figure

from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.sampling import NOT_DRAWN
from gepoc.data.cohort.split import HOLDOUT
from gepoc.report.plots import GREY, INK
from gepoc.results.ledger import Ledger

LINE_INCHES = 0.16


class Stage(NamedTuple):
    text: str
    leaving: list[str]  # on the way to the next stage


def stages(ledger: Ledger, by_patient: int | None) -> list[Stage]:
    """`by_patient` is the number of patients in the figures by patient."""
    cohort = ledger.run.cohort
    samples, left_out = cohort.samples, dict(cohort.remarks.left_out)
    unit = cohort.preprocessing.unit
    used = len(cohort.slices) if unit == "scan" else len(samples)

    def count(samples: Samples) -> str:
        patients = samples.patient_count
        return f"{len(samples):,} {unit}s{f' of {patients:,} patients' if patients else ''}"

    found = used + sum(left_out.values())
    undrawn = left_out.pop(NOT_DRAWN, 0)
    flow = [
        Stage(f"{found:,} files and frames found", [f"{why}: {n:,}" for why, n in left_out.items()])
    ]
    if undrawn:
        use = ", and scored only for the figures by patient" if cohort.undrawn else ""
        flow.append(Stage(f"{used + undrawn:,} labelled slices", [f"{undrawn:,} not drawn{use}"]))
    aside = {
        "held out for the final model": samples[cohort.split.parts == HOLDOUT],
        "in folds that were not run": samples[ledger.untested_rows()],
    }
    leaving = [f"{count(these)} {why}" for why, these in aside.items() if len(these)]
    flow.append(Stage(f"{count(samples)} in the cohort", leaving))
    tested = samples[ledger.tested().rows]
    flow.append(Stage(f"{count(tested)} cross-validated", []))
    if by_patient and by_patient != tested.patient_count:
        flow.append(Stage(f"{by_patient:,} patients in the figures by patient", []))
    return flow


def diagram(flow: list[Stage]) -> Figure:
    """Measured in lines of text, from the top."""
    asides = [
        [
            line
            for text in stage.leaving
            for line in textwrap.wrap(text, 55, subsequent_indent="    ")
        ]
        for stage in flow
    ]
    gaps = [3.5 + len(lines) for lines in asides[:-1]]
    height = sum(gaps) + 3
    figure = Figure(figsize=(7.0, LINE_INCHES * height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height - 1.5, -1.5))
    axes.set_axis_off()
    arrow, top = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}, 0.0
    for stage, lines, gap in zip(flow, asides, [*gaps, 0], strict=True):
        box = {"boxstyle": "round,pad=0.5", "fc": "#d6e8f3", "ec": "none"}
        axes.text(0.25, top, stage.text, ha="center", va="center", color=INK, bbox=box)
        if gap:
            axes.annotate("", (0.25, top + gap - 0.9), (0.25, top + 0.9), arrowprops=arrow)
        if lines:
            axes.annotate("", (0.46, top + gap / 2), (0.25, top + gap / 2), arrowprops=arrow)
            box = box | {"fc": "#f0f2f5"}
            axes.text(0.48, top + gap / 2, "\n".join(lines), va="center", color=INK, bbox=box)
        top += gap
    return figure
