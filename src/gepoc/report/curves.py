"""ROC and calibration curves. With more than two classes, each has its own against the rest."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gepoc.metrics.auc import AUC
from gepoc.metrics.bootstrap import CONFIDENCE
from gepoc.metrics.figures import Figures
from gepoc.report.formatting import with_interval
from gepoc.report.plots import GREY, SQUARE, new_figure
from gepoc.results.predictions import LabelledPredictions

BAND_RESAMPLES = 500


class Curve(NamedTuple):
    predictions: LabelledPredictions
    scored_class: int
    figures: Figures


def roc(curves: Mapping[str, Curve], with_band: bool) -> Figure:
    """The band, if any, is the first curve's."""
    figure, axes = _unit_square("1 - specificity", "Sensitivity")
    for title, curve, positive, scores in _defined(curves):
        label = f"{title}: {with_interval(AUC, curve.figures[AUC.name])}"
        (rates,) = _rates(positive, scores, [np.ones(len(scores))])
        (line,) = axes.plot(*rates, lw=1.5, label=label)
        if with_band and not axes.collections:
            band = _band(positive, scores, curve.predictions.person)
            axes.fill_between(*band, color=line.get_color(), alpha=0.15, lw=0)
    return _with_legend(figure, axes, "AUC (95% interval)")


def calibration(curves: Mapping[str, Curve]) -> Figure:
    figure, axes = _unit_square("Predicted probability", "Observed share")
    for title, _, positive, scores in _defined(curves):
        bins = int(np.clip(len(scores) // 20, 3, 10))
        edges = np.percentile(scores, 100 * np.linspace(0, 1, bins + 1)[1:-1])
        own = np.searchsorted(edges, scores)
        means = pd.DataFrame({"predicted": scores, "observed": positive}).groupby(own).mean()
        axes.plot(means["predicted"], means["observed"], "o-", lw=1.5, ms=3.5, label=title)
    return _with_legend(figure, axes, None)


def _rates(
    positive: np.ndarray, scores: np.ndarray, weightings: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each weighting of the cases, the false and the true positive rate at each threshold."""
    order = np.argsort(-scores)
    positive, ends = positive[order], np.append(np.diff(scores[order]) != 0, True)  # of ties
    for weights in (each[order] for each in weightings):
        false, true = (np.r_[0, np.cumsum(weights * side)[ends]] for side in (~positive, positive))
        yield false / false[-1], true / true[-1]


def _band(
    positive: np.ndarray, scores: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each false positive rate, the middle 95% of the sensitivities over resampled patients."""
    owner, rates = np.unique(people, return_inverse=True)[1], np.linspace(0, 1, 101)
    resamples = np.random.default_rng(0).exponential(size=(BAND_RESAMPLES, owner.max() + 1))
    resampled = _rates(positive, scores, (weights[owner] for weights in resamples))
    sensitivities = [np.interp(rates, *curve) for curve in resampled]
    lower, upper = np.quantile(sensitivities, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return rates, lower, upper


def _defined(curves: Mapping[str, Curve]) -> Iterator[tuple[str, Curve, np.ndarray, np.ndarray]]:
    for title, curve in curves.items():
        positive = curve.predictions.labels == curve.scored_class
        if 0 < positive.sum() < len(positive):
            yield title, curve, positive, curve.predictions.probabilities[:, curve.scored_class]


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure, axes = new_figure(SQUARE)
    axes.plot([0, 1], [0, 1], ":", color=GREY, lw=1)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _with_legend(figure: Figure, axes: Axes, title: str | None) -> Figure:
    if curves := axes.lines[1:]:
        figure.set_figheight(SQUARE[1] + 0.19 * (len(curves) + bool(title)))
        # Given outright, since matplotlib would skip a class whose name starts with `_`.
        labels = [str(curve.get_label()) for curve in curves]
        figure.legend(curves, labels, loc="outside lower center", title=title, fontsize=8)
    return figure
