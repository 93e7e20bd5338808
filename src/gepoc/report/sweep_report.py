"""One table and one figure for several runs: accuracy against data set size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gepoc.io.files import digest
from gepoc.io.tables import write_csv
from gepoc.report import plots, wording
from gepoc.report.page import save_figure, write_page
from gepoc.results.compute import compute_results
from gepoc.store import layout
from gepoc.store.run import Run

TABLE = "sweep.csv"
HEADER = ["Slices per class", "Folds", "Mean accuracy", "Range", "Time saved", "State"]


@dataclass(frozen=True)
class _Entry:
    variant: str  # the settings, other than the size, in which the runs differ
    size: int
    results: wording.Results


def write_sweep_report(folder: Path, run_folders: Sequence[Path]) -> str:
    """Write the page, the figure and sweep.csv into `folder`, and return the table as text."""
    if not (folder / layout.SWEEP).exists():
        layout.refuse_to_overwrite(folder, [layout.REPORT, TABLE])
    listed = [os.path.relpath(run, folder) for run in run_folders]
    layout.write_stored(folder / layout.SWEEP, {"runs": listed})
    runs = [Run.open(run_folder) for run_folder in run_folders]
    entries = [
        _Entry(variant, _size(run), compute_results(run, run.folds()))
        for run, variant in zip(runs, _variants(runs), strict=True)
    ]
    entries.sort(key=lambda entry: (entry.variant, entry.size))
    lines: dict[str, list[tuple[int, Any]]] = {}
    for entry in entries:
        if entry.results["finished"]:
            lines.setdefault(entry.variant, []).append((entry.size, entry.results["estimate"]))

    header, rows = ["Settings", *HEADER], list(map(_cells, entries))
    if not any(entry.variant for entry in entries):
        header, rows = header[1:], [row[1:] for row in rows]
    write_csv(folder / TABLE, pd.DataFrame(map(_numbers, entries)))
    write_page(
        folder,
        "sweep.html",
        answer=_answer(entries),
        header=header,
        rows=rows,
        figure=save_figure(folder, "accuracy_by_size", lambda: plots.accuracy_by_size(lines)),
        methods=sorted({wording.range_name(entry.results) for entry in entries}),
        warnings=list(
            dict.fromkeys(text for entry in entries for text in entry.results["warnings"])
        ),
    )
    return wording.text_table(header, rows)


def _size(run: Run) -> int:
    return round(len(run.cohort.slices) / len(run.cohort.classes))


def _variants(runs: Sequence[Run]) -> list[str]:
    """Runs share a line only if nothing but their size differs."""
    data_sets: dict[str, int] = {}
    settings = []
    for run in runs:
        # Numbered, because the data's own settings hold paths.
        source = run.config.data.model_dump(mode="json", exclude={"pairs", "window", "size"})
        settings.append(
            run.identity["settings"]
            | {
                "data.pairs": None,
                "data set": data_sets.setdefault(digest(source), len(data_sets) + 1),
                "model.weights": f"{run.weights['source']} {run.weights['digest'][:6]}",
            }
        )
    keys = sorted({key for each in settings for key in each})
    differing = [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]
    return [
        ", ".join(f"{key}={each[key]}" for key in differing if key in each) for each in settings
    ]


def _cells(entry: _Entry) -> list[str]:
    saved = entry.results["timings"]["saved_seconds"]
    return [
        entry.variant,
        str(entry.size),
        *wording.progress_cells(entry.results),
        wording.duration(saved) if saved else "-",
        wording.state(entry.results),
    ]


def _numbers(entry: _Entry) -> dict[str, Any]:
    estimate = entry.results["estimate"] or {}
    return {
        "settings": entry.variant,
        "slices_per_class": entry.size,
        "folds_done": len(entry.results["folds"]),
        "folds_planned": entry.results["planned_folds"],
        **{key: estimate.get(key) for key in ("mean", "lower", "upper", "method")},
        "state": wording.state(entry.results),
    }


def _answer(entries: Sequence[_Entry]) -> str:
    finished = [entry.results for entry in entries if entry.results["finished"]]
    if not finished:
        return f"None of the {len(entries)} runs has finished yet."
    means = [results["estimate"]["mean"] for results in finished]
    planned = sum(results["planned_folds"] for results in finished)
    skipped = planned - sum(len(results["folds"]) for results in finished)
    saved = wording.duration(sum(results["timings"]["saved_seconds"] for results in finished))
    return (
        f"Mean accuracy runs from {wording.percent(min(means))} to {wording.percent(max(means))} "
        f"over {len(finished)} finished runs; {skipped} of their {planned} folds were skipped"
        f"{f', saving about {saved}' if skipped else ''}."
    )
