"""Numbers and a run's state as short texts. Quick to import."""

from gepoc.metrics.figures import Figure
from gepoc.metrics.metric import Metric
from gepoc.metrics.registry import METRICS
from gepoc.store.results import Headline, Range, Summary


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def probability(value: float) -> str:
    """With enough digits that 0.9996 is not 1."""
    return f"{value:.3g}" if value < 0.99 else f"{1 - float(f'{1 - value:.2g}'):.12g}"


def score(metric: str, value: float | None) -> str:
    return "n/a" if value is None else METRICS[metric].text(value)


def span(metric: str, limits: Range | Headline) -> str:
    return f"{score(metric, limits.lower).removesuffix('%')}-{score(metric, limits.upper)}"


def counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def metric_cell(metric: Metric | None, figure: Figure) -> tuple[str, str]:
    """The value, and its interval or the reason that there is none. `metric` sets the format."""
    if figure.value is None:
        return "n/a", str(figure.reason)
    text, dash = (metric.text, "-") if metric else ("{:.2f}".format, " to ")
    if figure.lower is None or figure.upper is None:
        return text(figure.value), "no interval"
    return text(figure.value), f"{text(figure.lower)}{dash}{text(figure.upper)}".replace("%", "")


def with_interval(metric: Metric | None, figure: Figure) -> str:
    return "{} ({})".format(*metric_cell(metric, figure))


def progress_cells(results: Summary) -> list[str]:
    """Folds done, the metric so far and its range."""
    done, planned, estimate = len(results.folds), results.planned_folds, results.estimate
    mean = score(results.metric, estimate.mean) if estimate else "-"
    limits = "-"
    if estimate and 1 < done < planned and estimate.upper - estimate.lower < 1:
        limits = span(results.metric, estimate)
    return [f"{done}/{planned}", mean, limits]


def state(results: Summary) -> str:
    if not results.finished:
        return "unfinished"
    return "stopped early" if results.stopped_early else "complete"
