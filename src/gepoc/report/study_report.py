"""report.html and sweep.csv for a sweep, a race or any folder of runs."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import pandas as pd

from gepoc.io.files import clear_partial
from gepoc.io.tables import write_csv
from gepoc.report import ranking, study_plots, wording
from gepoc.report.formatting import with_interval
from gepoc.report.page import save_figure, write_page
from gepoc.report.study_summary import StudySummary
from gepoc.results.decider import Decider
from gepoc.results.study_members import survey
from gepoc.store import layout

TABLE = "sweep.csv"
OWN_FIGURES = re.compile(r"(accuracy_by_size|dropouts|differences-\d+)\.(pdf|svg)")


def claim(folder: Path) -> None:
    """Refuse a folder whose own files a summary would replace; clear what a killed one left."""
    if not (folder / layout.STUDY).exists():
        layout.refuse_to_overwrite(folder, [layout.REPORT, TABLE])
    for each in (folder, folder / layout.FIGURES):
        clear_partial(each)


def write_study_report(folder: Path) -> StudySummary:
    claim(folder)
    summary = StudySummary(survey(folder))
    write_csv(folder / TABLE, pd.DataFrame(summary.numbers(), dtype=object))
    for earlier in (folder / layout.FIGURES).glob("*"):  # of an earlier state of the study
        if OWN_FIGURES.fullmatch(earlier.name):
            earlier.unlink(missing_ok=True)
    race, rankings = summary.race, summary.rankings
    write_page(
        folder,
        "sweep.html",
        summary=summary,
        ranking=ranking,
        forests=[
            save_figure(folder, f"differences-{number}", partial(study_plots.forest, each))
            if len(each.ranks) > 1
            else None
            for number, each in enumerate(rankings, 1)
        ],
        dropouts=race and save_figure(folder, "dropouts", partial(study_plots.dropouts, race)),
        by_size=_by_size(folder, summary),
        held_out=_winners_held_out(summary),
        methods=sorted({wording.range_name(entry.results) for entry in summary.entries}),
    )
    return summary


def _by_size(folder: Path, summary: StudySummary) -> str | None:
    finished = [entry for entry in summary.entries if entry.is_a_result]
    in_pairs = all(len(set(entry.class_sizes)) == 1 for entry in finished)
    lines = defaultdict(list)
    for entry in sorted(finished, key=lambda entry: sum(entry.class_sizes)):
        if entry.results.estimate:
            size = entry.class_sizes[0] if in_pairs else sum(entry.class_sizes)
            lines[entry.variant].append((size, entry.results.estimate))
    if len({size for points in lines.values() for size, _ in points}) < 2:
        return None
    labels = f"{summary.units} per class" if in_pairs else summary.units, summary.metric_title
    return save_figure(folder, "accuracy_by_size", partial(study_plots.by_size, lines, *labels))


def _winners_held_out(summary: StudySummary) -> str | None:
    if not (summary.race and summary.rankings):
        return None
    metric, (winner,) = summary.race.metric, summary.rankings[0].ranks[0].ledgers
    if not (held_out := winner.held_out()):
        return None
    figures = Decider(winner).slices(held_out[0]).figures(winner.run.config.split_seed)
    value = with_interval(metric, figures[metric.name])
    return f"On the held-out {summary.units.lower()}, its {metric.noun} is {value}."
