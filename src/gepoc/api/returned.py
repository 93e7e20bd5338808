"""What the functions return. What each displays names no patient: notebooks get sent around."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Self

import pandas as pd

from gepoc.cli.console import performance
from gepoc.cli.study_text import ranking_text, study_text
from gepoc.cli.tables import text_table
from gepoc.errors import GepocError
from gepoc.io.tables import unescaped
from gepoc.metrics.figures import Figure
from gepoc.report import ranking, wording
from gepoc.report.study_summary import StudySummary
from gepoc.results.comparison import Ranking
from gepoc.store import layout
from gepoc.store.results import Results

DIFFERENCE = ("difference", "difference_lower", "difference_upper")  # to the best


@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    """A run as it stood when it was opened."""

    folder: Path
    results: Results  # results.json
    predictions: pd.DataFrame  # predictions.csv; empty while `results.metrics` is None

    @classmethod
    def read(cls, folder: Path) -> Self:
        layout.check_is_run(folder)
        results = Results.read(folder / layout.RESULTS)
        if not results.metrics:  # before the first fold, or between quick ones
            return cls(folder.absolute(), results, pd.DataFrame())
        predictions = _read_predictions(folder / layout.PREDICTIONS)
        # A running job writes the table first.
        counted = predictions["fold"].isin([fold.fold for fold in results.folds])
        if counted.sum() != sum(fold.total for fold in results.folds):
            raise GepocError(
                f"{folder / layout.PREDICTIONS} does not match the results. Run the same train "
                "command again, which writes it anew"
            )
        return cls(folder.absolute(), results, predictions[counted])

    @property
    def report(self) -> Path:
        return self.folder / layout.REPORT

    def __fspath__(self) -> str:
        """So that a run goes wherever its folder does."""
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<{self.folder.name}: {wording.headline(self.results)}>"

    def _repr_html_(self) -> str:
        results = self.results
        if not results.metrics:
            return _html(wording.headline(results), "", results.warnings)
        notes = [wording.stop_story(results), *results.warnings, *results.cautions]
        return _html(wording.headline(results), performance(results), notes)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    metric: str
    table: pd.DataFrame  # the best first, on the scale of 0 to 1
    corrected: Figure  # the best one's, for having been chosen
    _ranking: Ranking

    @classmethod
    def of(cls, own: Ranking) -> Self:
        rows = [
            {
                "name": rank.name,
                "folds": rank.folds,
                "value": rank.value,
                "sd": rank.sd,
                **dict(zip(DIFFERENCE, rank.difference or (None,) * 3, strict=False)),
                "adjusted_p": rank.adjusted_p,
                "runs": [each.run.folder for each in rank.ledgers],
            }
            for rank in own.ranks
        ]
        table = pd.DataFrame(rows).astype(dict.fromkeys(["sd", *DIFFERENCE, "adjusted_p"], float))
        return cls(own.metric.name, table, own.corrected, own)

    def __repr__(self) -> str:
        return ranking_text(self._ranking)

    def _repr_html_(self) -> str:
        own = self._ranking
        return _html(ranking.verdict(own), text_table(*ranking.table(own)), ranking.notes(own))


@dataclass(frozen=True, eq=False, repr=False)
class FinishedRace:
    folder: Path
    winner: StoredRun
    table: pd.DataFrame  # sweep.csv: every candidate, also those that failed
    comparison: Comparison | None  # None if the losers' folds lack a class
    _summary: StudySummary

    @classmethod
    def of(cls, folder: Path, summary: StudySummary) -> Self:
        race = summary.race
        assert race and race.standings.winner is not None
        winner = StoredRun.read(race.ledgers[race.standings.winner].run.folder)
        comparison = Comparison.of(summary.rankings[0]) if summary.rankings else None
        return cls(folder.absolute(), winner, pd.DataFrame(summary.numbers()), comparison, summary)

    @property
    def report(self) -> Path:
        return self.folder / layout.REPORT

    def __repr__(self) -> str:
        return study_text(self._summary)

    def _repr_html_(self) -> str:
        summary = self._summary
        notes = [note for own in summary.rankings for note in ranking.notes(own)]
        return _html(summary.answer(), text_table(*summary.table()), notes + summary.warnings())


def _read_predictions(path: Path) -> pd.DataFrame:
    """Ids and labels stay texts, as `007` and `NA` must."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        kinds: dict[str, type] = {name: float for name in table if name.startswith("probability_")}
        kinds |= {name: int for name in ("fold", "frame") if name in table}
        return table.map(unescaped).astype(kinds)
    except ValueError as error:
        raise GepocError(f"{path} is damaged ({error})") from error


def _html(answer: str, tables: str, notes: list[str]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f"<p><b>{escape(answer)}</b></p><pre>{escape(tables)}</pre><ul>{items}</ul>"
