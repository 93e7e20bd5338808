"""One table and one figure for a study's runs: their metric against data set size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gepoc.config.base import differing
from gepoc.io.files import digest
from gepoc.io.tables import write_csv
from gepoc.report import formatting, plots, wording
from gepoc.report.page import save_figure, write_page
from gepoc.results.ledger import Ledger
from gepoc.results.summary import summarise
from gepoc.store import layout
from gepoc.store.results import Headline, Summary
from gepoc.store.run import Run, differing_settings
from gepoc.store.study_record import StudyRecord

TABLE = "sweep.csv"


@dataclass(frozen=True)
class _Entry:
    variant: str  # the settings, other than the size, in which the runs differ
    size: int
    results: Summary


def write_study_report(
    folder: Path, ledgers: Sequence[Ledger]
) -> tuple[list[str], list[list[str]]]:
    """Write the page, the figure and sweep.csv into `folder`, and return its header and rows."""
    if not (folder / layout.STUDY).exists():
        layout.refuse_to_overwrite(folder, [layout.REPORT, TABLE])
    runs = [ledger.run for ledger in ledgers]
    listed = [os.path.relpath(run.folder, folder) for run in runs]
    StudyRecord(runs=listed).write(folder / layout.STUDY)
    entries = [
        _Entry(variant, _size(ledger.run), summarise(ledger))
        for ledger, variant in zip(ledgers, _variants(runs), strict=True)
    ]
    entries.sort(key=lambda entry: (entry.variant, entry.size))
    lines: dict[str, list[tuple[int, Headline]]] = {}
    for entry in entries:
        if entry.results.finished and entry.results.estimate:
            lines.setdefault(entry.variant, []).append((entry.size, entry.results.estimate))

    metrics = sorted({entry.results.metric for entry in entries})
    title = wording.estimate_name(metrics[0]) if len(metrics) == 1 else "Metric"
    header = ["Settings", "Slices per class", "Folds", title, "Range", "Time saved", "State"]
    rows = list(map(_cells, entries))
    if not any(entry.variant for entry in entries):
        header, rows = header[1:], [row[1:] for row in rows]
    write_csv(folder / TABLE, pd.DataFrame(map(_numbers, entries)))
    write_page(
        folder,
        "sweep.html",
        answer=_answer(entries),
        header=header,
        rows=rows,
        figure=save_figure(folder, "accuracy_by_size", lambda: plots.by_size(lines, title)),
        methods=sorted({wording.range_name(entry.results) for entry in entries}),
        warnings=list(dict.fromkeys(text for entry in entries for text in entry.results.warnings)),
    )
    return header, rows


def _size(run: Run) -> int:
    return round(len(run.cohort.samples) / len(run.cohort.classes))


def _variants(runs: Sequence[Run]) -> list[str]:
    """Runs share a line only if nothing but their size differs."""
    data_sets: dict[str, int] = {}
    settings = []
    for run, own in zip(runs, differing_settings(runs), strict=True):
        # Numbered, because the data's own settings hold paths.
        source = run.config.data.model_dump(mode="json", exclude={"pairs", "window", "size"})
        settings.append(
            own
            | {
                "data.pairs": None,
                "metric": run.stop_rule.metric,
                "data set": data_sets.setdefault(digest(source), len(data_sets) + 1),
                "model.weights": f"{run.weights.source} {run.weights.digest[:6]}",
            }
        )
    return [
        ", ".join(f"{key}={value}" for key, value in sorted(each.items()))
        for each in differing(settings)
    ]


def _cells(entry: _Entry) -> list[str]:
    saved = entry.results.timings.saved_seconds
    return [
        entry.variant,
        str(entry.size),
        *formatting.progress_cells(entry.results),
        formatting.duration(saved) if saved else "-",
        formatting.state(entry.results),
    ]


def _numbers(entry: _Entry) -> dict[str, Any]:
    estimate = dict(entry.results.estimate or {})
    return {
        "settings": entry.variant,
        "slices_per_class": entry.size,
        "folds_done": len(entry.results.folds),
        "folds_planned": entry.results.planned_folds,
        **{key: estimate.get(key) for key in ("mean", "lower", "upper", "method")},
        "state": formatting.state(entry.results),
        "metric": entry.results.metric,
    }


def _answer(entries: Sequence[_Entry]) -> str:
    finished = [entry.results for entry in entries if entry.results.finished]
    if not finished:
        return f"None of the {len(entries)} runs has finished yet."
    spans = []
    for metric in sorted({results.metric for results in finished}):
        means = [r.estimate.mean for r in finished if r.estimate and r.metric == metric]
        lowest, highest = (
            formatting.score(metric, pick(means, default=None)) for pick in (min, max)
        )
        spans.append(f"{wording.estimate_name(metric)} runs from {lowest} to {highest}")
    planned = sum(results.planned_folds for results in finished)
    skipped = planned - sum(len(results.folds) for results in finished)
    saved = formatting.duration(sum(results.timings.saved_seconds for results in finished))
    return (
        f"{'. '.join(spans)} "
        f"over {len(finished)} finished runs; {skipped} of their {planned} folds were skipped"
        f"{f', saving about {saved}' if skipped else ''}."
    )
