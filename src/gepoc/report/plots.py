"""The figures of the reports, sized for a journal's one or two columns."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gepoc.metrics.figures import Figures
from gepoc.metrics.registry import METRICS
from gepoc.stopping.registry import METHODS
from gepoc.store.results import Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
# Opaque tints, so that a range inside the other keeps the colour of its legend.
TINTS = ["#d6e8f3", "#f8dfcc", "#d6efe9", "#f7eaf1", "#fbf0d6", "#e4f3fb"]
INK, GREY = "#1c2430", "#8a93a0"
WIDE, SQUARE = (7.0, 3.0), (3.2, 3.1)


def ranges(results: Results) -> Figure:
    figure, axes = new_figure(WIDE)
    folds, planned, metric = results.folds, results.planned_folds, METRICS[results.metric]
    done = np.arange(1, len(folds) + 1)
    for method in folds[0].ranges:
        place = list(METHODS).index(method) % len(COLOURS)
        colour, tint = COLOURS[place], TINTS[place]
        limits = [fold.ranges[method] for fold in folds[1:]]
        pairs = [(np.nan, np.nan) if each.is_open else (each.lower, each.upper) for each in limits]
        lower, upper = np.reshape(pairs, (-1, 2)).T
        label = f"{METHODS[method].title} range"
        axes.fill_between(done[1:], lower, upper, color=tint, lw=0, label=label)
        for limit in (lower, upper):
            axes.plot(done[1:], limit, color=colour, lw=1, marker="_")
    own, so_far = np.array([(fold.score, fold.running_mean) for fold in folds], float).T
    axes.plot(done, own, "o", color=GREY, ms=4, label="fold")
    axes.plot(done, so_far, color=INK, lw=1.8, label="so far")
    if results.stopped_early:
        axes.axvspan(len(folds) + 0.5, planned + 0.5, color="#f0f2f5", lw=0)
        axes.text((len(folds) + planned + 1) / 2, 0.5, "skipped", color=GREY, ha="center")
    axes.set(
        xlabel="Folds finished", ylabel=metric.title, xlim=(0.5, planned + 0.5), ylim=(0, 1.03)
    )
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    if metric.in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def learning_curves(results: Results) -> Figure:
    figure = Figure(figsize=(7.0, 2.3), layout="constrained")
    panels = ("training_loss", "validation_loss", "validation_accuracy")
    for axes, key in zip(figure.subplots(1, len(panels)), panels, strict=True):
        for fold in results.folds:
            values = [epoch[key] for epoch in fold.history]
            axes.plot(range(1, len(values) + 1), values, color=COLOURS[0], alpha=0.5, lw=1)
            axes.plot(fold.best_epoch, values[fold.best_epoch - 1], "o", color=INK, ms=2.5)
        axes.set(xlabel="Epoch", ylabel=key.replace("_", " ").capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def confusion_matrix(figures: Figures, classes: Sequence[str]) -> Figure:
    figure, axes = new_figure(SQUARE)
    size = min(12, 36 / len(classes))
    counts = np.array(figures.confusion_matrix)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else INK
        axes.text(
            column + 0.5, row + 0.5, str(count), color=colour, ha="center", va="center", size=size
        )
    centres = np.arange(len(classes)) + 0.5
    axes.set_xticks(centres, classes, rotation=0 if len(classes) < 4 else 90)
    axes.set_yticks(centres, classes, rotation=90 if len(classes) < 4 else 0, va="center")
    axes.set(xlabel="Predicted", ylabel="Labelled", ylim=(len(classes), 0), frame_on=False)
    axes.tick_params(length=0)
    return figure


def new_figure(size: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    return figure, axes
