"""One table and one figure for a study's runs: their metric against data set size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gepoc.config.base import differing
from gepoc.io.files import clear_partial, digest
from gepoc.io.tables import write_csv
from gepoc.report import formatting, plots, wording
from gepoc.report.page import save_figure, write_page
from gepoc.results.study_members import survey
from gepoc.results.summary import summarise
from gepoc.store import layout
from gepoc.store.results import Headline, Summary
from gepoc.store.run import Run, differing_settings

TABLE = "sweep.csv"


@dataclass(frozen=True)
class _Entry:
    variant: str  # the settings, other than the size, in which the runs differ
    size: int
    results: Summary
    failed: bool

    @property
    def state(self) -> str:
        state = formatting.state(self.results)
        return "failed" if self.failed and not self.results.finished else state


def claim(folder: Path) -> None:
    """Refuse a folder whose own files a summary would replace; clear what a killed one left."""
    if not (folder / layout.STUDY).exists():
        layout.refuse_to_overwrite(folder, [layout.REPORT, TABLE])
    for each in (folder, folder / layout.FIGURES):
        clear_partial(each)


def write_study_report(folder: Path) -> tuple[list[str], list[list[str]]]:
    """Write the page, the figure and sweep.csv into `folder`, and return its header and rows."""
    claim(folder)
    members = survey(folder)
    runs = [ledger.run for ledger in members.ledgers]
    entries = [
        _Entry(variant, _size(ledger.run), summarise(ledger), ledger.run.folder in members.failed)
        for ledger, variant in zip(members.ledgers, _variants(runs), strict=True)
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
    rows += [[name, *"-" * (len(header) - 2), state] for name, state in members.absent]
    if not any(row[0] for row in rows):
        header, rows = header[1:], [row[1:] for row in rows]
    absent = [{"settings": name, "state": state} for name, state in members.absent]
    write_csv(folder / TABLE, pd.DataFrame([*map(_numbers, entries), *absent], dtype=object))
    write_page(
        folder,
        "sweep.html",
        answer=_answer(entries, len(rows)),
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
    variants = [
        ", ".join(f"{key}={value}" for key, value in sorted(each.items()))
        for each in differing(settings)
    ]
    # The same settings on data that has changed since.
    points = Counter(zip(variants, map(_size, runs), strict=True))
    return [
        variant if points[variant, _size(run)] == 1 else f"{variant} run {run.folder.name}".strip()
        for variant, run in zip(variants, runs, strict=True)
    ]


def _cells(entry: _Entry) -> list[str]:
    saved = entry.results.timings.saved_seconds
    return [
        entry.variant,
        str(entry.size),
        *formatting.progress_cells(entry.results),
        formatting.duration(saved) if saved else "-",
        entry.state,
    ]


def _numbers(entry: _Entry) -> dict[str, Any]:
    estimate = dict(entry.results.estimate or {})
    return {
        "settings": entry.variant,
        "slices_per_class": entry.size,
        "folds_done": len(entry.results.folds),
        "folds_planned": entry.results.planned_folds,
        **{key: estimate.get(key) for key in ("mean", "lower", "upper", "method")},
        "state": entry.state,
        "metric": entry.results.metric,
    }


def _answer(entries: Sequence[_Entry], listed: int) -> str:
    finished = [entry.results for entry in entries if entry.results.finished]
    if not finished:
        return f"None of the {listed} runs has finished yet."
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
        f"over {len(finished)} finished runs{f' of {listed}' if listed > len(finished) else ''}; "
        f"{skipped} of their {planned} folds were skipped"
        f"{f', saving about {saved}' if skipped else ''}."
    )
