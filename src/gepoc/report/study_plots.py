"""The figures of a sweep's or a race's report."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gepoc.metrics.registry import METRICS
from gepoc.report.plots import COLOURS, GREY, INK, new_figure
from gepoc.results.comparison import Ranking
from gepoc.results.race import Race
from gepoc.store.results import Headline

NAME_WIDTH = 48
LINE_INCHES = 0.17


def by_size(lines: dict[str, list[tuple[int, Headline]]], xlabel: str, ylabel: str) -> Figure:
    """Figure 4 of Noguchi et al.: each line's (size, estimate) points, with their ranges."""
    figure, axes = new_figure((7.0, 3.4 + LINE_INCHES * len(lines)))
    for label, points in lines.items():
        sizes = [size for size, _ in points]
        mean, lower, upper = zip(*((e.mean, e.lower, e.upper) for _, e in points), strict=True)
        (line,) = axes.plot(
            sizes, mean, "o-", lw=1.8, ms=4, label=textwrap.fill(label, 110) or None
        )
        axes.fill_between(sizes, lower, upper, color=line.get_color(), alpha=0.14, lw=0)
        axes.vlines(sizes, lower, upper, color=line.get_color(), lw=1)
    axes.set_xticks(sorted({size for points in lines.values() for size, _ in points}))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if all(METRICS[each.metric].in_percent for points in lines.values() for _, each in points):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if any(lines):
        figure.legend(loc="outside upper center")
    return figure


def forest(ranking: Ranking) -> Figure:
    figure, axes = _rows([rank.name for rank in ranking.ranks])
    axes.axvline(0, color=GREY, lw=1)
    axes.plot(0, 0, "D", color=INK, ms=5)
    for row, rank in enumerate(ranking.ranks):
        if gap := rank.difference:
            axes.hlines(row, 100 * gap.lower, 100 * gap.upper, color=COLOURS[0], lw=1.5)
            axes.plot(100 * gap.value, row, "o", color=COLOURS[0], ms=4.5)
    axes.set_xlabel(f"Difference in {ranking.metric.noun}, points")
    return figure


def dropouts(race: Race) -> Figure:
    order, standings = race.order(), race.standings
    figure, axes = _rows([race.names[each] for each in order])
    for row, each in enumerate(order):
        raced = standings.out_after.get(each, standings.rounds)
        is_out, ran = each in standings.out_after, len(race.ledgers[each].folds)
        axes.plot(
            np.arange(raced) + 1, [row] * raced, "o-", color=GREY if is_out else COLOURS[0], ms=4
        )
        if is_out:
            axes.plot(raced + 0.35, row, "x", color=COLOURS[1], ms=6)
        elif each == standings.winner and ran > raced:
            alone = np.arange(max(raced, 1), ran + 1)
            axes.plot(
                alone, [row] * len(alone), "o:", color=COLOURS[0], mfc="white", ms=4, zorder=1
            )
    axes.set(xlabel="Fold", xlim=(0.5, race.folds + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    return figure


def _rows(names: Sequence[str]) -> tuple[Figure, Axes]:
    labels = [textwrap.fill(name, NAME_WIDTH) for name in names]
    lines = max(label.count("\n") for label in labels) + 1.6
    figure, axes = new_figure((7.0, 0.7 + LINE_INCHES * lines * len(names)))
    axes.set_yticks(range(len(names)), labels, size=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    return figure, axes
