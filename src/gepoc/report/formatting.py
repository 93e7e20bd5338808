"""Numbers and a run's state as short texts. Quick to import."""

from gepoc.metrics.figures import Figure
from gepoc.metrics.metric import Metric
from gepoc.store.results import Headline, Range, Summary


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def span(limits: Range | Headline) -> str:
    return f"{100 * limits.lower:.1f}-{percent(limits.upper)}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def metric_cell(metric: Metric, figure: Figure) -> tuple[str, str]:
    """The value, and its interval or the reason that there is none."""

    def number(value: float) -> str:
        return f"{100 * value:.1f}" if metric.in_percent else f"{value:.3f}"

    if figure.value is None:
        return "n/a", str(figure.reason)
    value = number(figure.value) + ("%" if metric.in_percent else "")
    if figure.lower is None or figure.upper is None:
        return value, "no interval"
    return value, f"{number(figure.lower)}-{number(figure.upper)}"


def progress_cells(results: Summary) -> list[str]:
    """Folds done, mean and range."""
    done, planned, estimate = len(results.folds), results.planned_folds, results.estimate
    mean = percent(estimate.mean) if estimate else "-"
    return [f"{done}/{planned}", mean, span(estimate) if estimate and 1 < done < planned else "-"]


def state(results: Summary) -> str:
    if not results.finished:
        return "unfinished"
    return "stopped early" if results.stopped_early else "complete"
