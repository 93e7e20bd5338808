"""The figures of the reports, sized for a journal's one or two columns."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from gepoc.metrics.figures import Figures
from gepoc.metrics.metric import Metric
from gepoc.results.predictions import LabelledPredictions
from gepoc.stopping.registry import METHODS
from gepoc.store.results import Headline, Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
# Opaque tints, so that a range inside the other keeps the colour of its legend.
TINTS = ["#d6e8f3", "#f8dfcc", "#d6efe9", "#f7eaf1", "#fbf0d6", "#e4f3fb"]
INK, GREY = "#1c2430", "#8a93a0"
WIDE, SQUARE = (7.0, 3.0), (3.2, 3.1)


def ranges(results: Results, metric: Metric) -> Figure:
    figure, axes = _figure(WIDE)
    folds, planned = results.folds, results.planned_folds
    done = np.arange(1, len(folds) + 1)
    for method in folds[0].ranges:
        place = list(METHODS).index(method) % len(COLOURS)
        colour, tint = COLOURS[place], TINTS[place]
        limits = [fold.ranges[method] for fold in folds[1:]]
        lower, upper = [each.lower for each in limits], [each.upper for each in limits]
        label = f"{METHODS[method].title} range"
        axes.fill_between(done[1:], lower, upper, color=tint, lw=0, label=label)
        for limit in (lower, upper):
            axes.plot(done[1:], limit, color=colour, lw=1, marker="_")
    axes.plot(done, [f.accuracy for f in folds], "o", color=GREY, ms=4, label="fold")
    axes.plot(done, [f.running_mean for f in folds], color=INK, lw=1.8, label="running mean")
    if results.stopped_early:
        axes.axvspan(len(folds) + 0.5, planned + 0.5, color="#f0f2f5", lw=0)
        axes.text((len(folds) + planned + 1) / 2, 0.5, "skipped", color=GREY, ha="center")
    axes.set(
        xlabel="Folds finished", ylabel=metric.title, xlim=(0.5, planned + 0.5), ylim=(0, 1.03)
    )
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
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


def roc(sets: dict[str, LabelledPredictions]) -> Figure:
    figure, axes = _unit_square("1 - specificity", "Sensitivity")
    for label, positive, scores in _one_against_rest(sets):
        axes.plot(*roc_curve(positive, scores)[:2], lw=1.5, label=label)
    return _with_legend(figure, axes)


def calibration(sets: dict[str, LabelledPredictions]) -> Figure:
    figure, axes = _unit_square("Predicted probability", "Observed share")
    for label, positive, scores in _one_against_rest(sets):
        bins = int(np.clip(len(scores) // 20, 3, 10))
        observed, predicted = calibration_curve(positive, scores, n_bins=bins, strategy="quantile")
        axes.plot(predicted, observed, "o-", lw=1.5, ms=3.5, label=label)
    return _with_legend(figure, axes)


def confusion_matrix(figures: Figures, classes: Sequence[str]) -> Figure:
    figure, axes = _figure(SQUARE)
    counts = np.array(figures.confusion_matrix)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else INK
        axes.text(
            column + 0.5, row + 0.5, str(count), color=colour, ha="center", va="center", size=12
        )
    centres = np.arange(len(classes)) + 0.5
    axes.set_xticks(centres, classes, rotation=0 if len(classes) < 4 else 90)
    axes.set_yticks(centres, classes, rotation=90 if len(classes) < 4 else 0, va="center")
    axes.set(xlabel="Predicted", ylabel="Labelled", ylim=(len(classes), 0), frame_on=False)
    axes.tick_params(length=0)
    return figure


def accuracy_by_size(lines: dict[str, list[tuple[int, Headline]]]) -> Figure:
    """Figure 4 of Noguchi et al.: each line's (size, estimate) points, with their ranges."""
    figure, axes = _figure((7.0, 3.4))
    for label, points in lines.items():
        sizes = [size for size, _ in points]
        mean, lower, upper = zip(*((e.mean, e.lower, e.upper) for _, e in points), strict=True)
        (line,) = axes.plot(sizes, mean, "o-", lw=1.8, ms=4, label=label or None)
        axes.fill_between(sizes, lower, upper, color=line.get_color(), alpha=0.14, lw=0)
        axes.vlines(sizes, lower, upper, color=line.get_color(), lw=1)
    axes.set_xticks(sorted({size for points in lines.values() for size, _ in points}))
    axes.set(xlabel="Slices per class", ylabel="Mean accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if any(lines):
        figure.legend(loc="outside upper center")
    return figure


def _figure(size: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    return figure, axes


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = _figure(SQUARE)
    axes.plot([0, 1], [0, 1], ":", color=GREY, lw=1)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    if len(axes.lines) > 2:  # the diagonal, and more than one curve
        axes.legend(loc="lower right")
    return figure


def _one_against_rest(
    sets: dict[str, LabelledPredictions],
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for title, scored in sets.items():
        binary = len(scored.cohort.classes) == 2
        for number in [1] if binary else range(len(scored.cohort.classes)):
            positive = scored.labels == number
            if 0 < positive.sum() < len(positive):
                label = title if binary else f"{title}: {scored.cohort.classes[number]}"
                yield label, positive, scored.probabilities[:, number]
