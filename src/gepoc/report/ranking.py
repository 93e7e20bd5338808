"""A ranking in words and cells, for the console and the pages."""

from gepoc.metrics.paired import Difference
from gepoc.report.formatting import counted, metric_cell
from gepoc.results.comparison import Ranking

SIGNIFICANCE = 0.05


def table(ranking: Ranking) -> tuple[list[str], list[list[str]]]:
    metric = ranking.metric
    columns = {
        "Rank": [str(n) for n in range(1, len(ranking.ranks) + 1)],
        "Candidate": [rank.name for rank in ranking.ranks],
        "Folds": [str(rank.folds) for rank in ranking.ranks],
        metric.title: [metric.text(rank.value) for rank in ranking.ranks],
        "SD over seeds": [
            "-" if rank.sd is None else f"{100 * rank.sd:.1f} points (n={len(rank.ledgers)})"
            for rank in ranking.ranks
        ],
        "Difference, points (95% interval)": [_gap(rank.difference) for rank in ranking.ranks],
        "p (Holm)": [_p(rank.adjusted_p) for rank in ranking.ranks],
    }
    columns = {title: cells for title, cells in columns.items() if set(cells) != {"-"}}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def verdict(ranking: Ranking, verb: str = "ranks first") -> str:
    metric, best = ranking.metric, ranking.ranks[0]
    unit = best.ledgers[0].run.cohort.preprocessing.unit
    value, interval = metric_cell(metric, ranking.corrected)
    if len(ranking.ranks) == 1:
        return f"{best.name}: {metric.noun} {value} by {unit} (95% interval {interval})."
    return (
        f"{best.name} {verb} of {len(ranking.ranks)}. Corrected for that choice, its {metric.noun} "
        f"by {unit} is {value} (95% interval {interval}; chance {metric.text(ranking.chance)})."
    )


def notes(ranking: Ranking) -> list[str]:
    metric, (best, *others) = ranking.metric, ranking.ranks
    whose = f" of {ranking.patients} patients" if ranking.patients else ""
    folds = counted(best.folds, "fold")
    said = [f"Its own figure, over {folds}{whose}, is {metric.text(ranking.own.value or 0)}."]
    if ranking.operating_point:
        said.append(
            f"Both are at report.threshold={ranking.operating_point}. The table, and the size of "
            "the correction, are at the networks' own operating point."
        )
    if (ranking.corrected.lower or 0) <= ranking.chance:
        said.append("It is not shown to beat chance.")
    if not others:
        return said
    tests = [rank.adjusted_p for rank in others if rank.adjusted_p is not None]
    worse = sum(p < SIGNIFICANCE for p in tests)
    if len(tests) == 1:
        said.append(f"The other is {'' if worse else 'not '}shown to be worse.")
    elif tests:
        said.append(
            f"{worse or 'None'} of the {len(others)} others {'is' if worse < 2 else 'are'} "
            "shown to be worse. Go by the p values: they allow for every pair, since the best was "
            "picked by these figures, whereas each interval is for one pair alone."
        )
    else:
        said.append(
            "Each difference is to the winner, on the folds that the candidate ran. A race finds a "
            "model near the best; it does not show that the others are worse."
        )
    if any(rank.sd is None for rank in ranking.ranks):
        said.append(
            "The intervals and tests take a trained network as fixed. To allow for training's "
            "chance too, sweep several seeds on one split: cv.seed=0 seed=0,1,2."
        )
    return said


def _gap(gap: Difference | None) -> str:
    if gap is None:
        return "-"
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * each for each in gap[:3]))


def _p(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
