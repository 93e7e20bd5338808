"""A study's runs in order, with the rankings of those that can be compared."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gepoc.metrics.registry import METRICS
from gepoc.report import formatting, ranking, wording
from gepoc.results.comparison import Ranking, TooFewFolds, compare
from gepoc.results.ledger import Ledger
from gepoc.results.naming import run_names
from gepoc.results.study_members import Members
from gepoc.results.summary import summarise
from gepoc.store.results import Summary

OUTDATED = "data changed since"


@dataclass(frozen=True)
class Entry:
    ledger: Ledger
    name: str
    variant: str  # the name without the size
    results: Summary
    state: str

    @property
    def is_a_result(self) -> bool:
        return self.results.finished and self.state != OUTDATED

    @property
    def class_sizes(self) -> list[int]:
        return np.bincount(self.ledger.run.cohort.labels).tolist()

    @property
    def slices_per_class(self) -> str:
        sizes = self.class_sizes
        return " + ".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))


class StudySummary:
    def __init__(self, members: Members) -> None:
        self.race, self._absent = members.race, members.absent
        runs = [ledger.run for ledger in members.ledgers]
        named = zip(members.ledgers, run_names(runs), run_names(runs, ["data.pairs"]), strict=True)
        self.entries: list[Entry] = []
        for ledger, name, variant in named:
            state = formatting.state(results := summarise(ledger))
            if self.race and ledger in self.race.ledgers:
                in_race = self.race.state(self.race.ledgers.index(ledger))
                state = f"winner, {state}" if in_race == "winner" else in_race
            elif ledger.run.folder in members.outdated:
                state = OUTDATED
            elif ledger.run.folder in members.failed and not results.finished:
                state = "failed"
            self.entries.append(Entry(ledger, name, variant, results, state))
        self.rankings = self._rankings()
        ranked = [each for own in self.rankings for rank in own.ranks for each in rank.ledgers]
        places = {ledger: place for place, ledger in enumerate(ranked)}
        self.entries.sort(
            key=lambda e: (places.get(e.ledger, len(places)), e.variant, sum(e.class_sizes))
        )

    def _rankings(self) -> list[Ranking]:
        """A race's, or one for each set of finished runs that share a split and a metric."""
        rankings: list[Ranking | None] = []
        if self.race:
            with suppress(TooFewFolds):
                rankings.append(self.race.result())
            return [each for each in rankings if each]
        alike = defaultdict(list)
        for entry in sorted(self.entries, key=lambda entry: sum(entry.class_sizes)):
            if entry.is_a_result:
                alike[entry.results.metric, entry.ledger.run.split_key].append(entry.ledger)
        for (metric, _), ledgers in alike.items():
            with suppress(TooFewFolds):
                rankings.append(compare(ledgers, METRICS[metric]) if len(ledgers) > 1 else None)
        return [each for each in rankings if each]

    @property
    def metric_title(self) -> str:
        metrics = {entry.results.metric for entry in self.entries}
        return wording.estimate_name(metrics.pop()) if len(metrics) == 1 else "Metric"

    @property
    def units(self) -> str:
        units = {entry.results.sample for entry in self.entries} or {"slice"}
        return f"{units.pop().capitalize()}s" if len(units) == 1 else "Samples"

    def subject(self, own: Ranking) -> str:
        """What tells its runs from those of the other rankings."""
        ledgers = [ledger for rank in own.ranks for ledger in rank.ledgers]
        names = [set(entry.name.split(", ")) for entry in self.entries if entry.ledger in ledgers]
        return ", ".join(sorted(set.intersection(*names)))

    def table(self) -> tuple[list[str], list[list[str]]]:
        header = [
            "Settings",
            f"{self.units} per class",
            "Folds",
            self.metric_title,
            "Range",
            "Time saved",
            "State",
        ]
        rows = [
            [
                entry.variant,
                entry.slices_per_class,
                *formatting.progress_cells(entry.results),
                formatting.duration(saved)
                if (saved := entry.results.timings.saved_seconds)
                else "-",
                entry.state,
            ]
            for entry in self.entries
        ]
        rows += [[name, *"-" * (len(header) - 2), state] for name, state in self._absent]
        start = 0 if any(row[0] for row in rows) else 1
        return header[start:], [row[start:] for row in rows]

    def numbers(self) -> list[dict[str, Any]]:
        """The rows of sweep.csv."""
        return [
            {
                "settings": entry.variant,
                "slices_per_class": entry.slices_per_class,
                "folds_done": len(entry.results.folds),
                "folds_planned": entry.results.planned_folds,
                **{
                    key: getattr(entry.results.estimate, key, None)
                    for key in ("mean", "lower", "upper", "method")
                },
                "state": entry.state,
                "metric": entry.results.metric,
                "run": entry.ledger.run.folder.name,
            }
            for entry in self.entries
        ] + [{"settings": name, "state": state} for name, state in self._absent]

    def warnings(self) -> list[str]:
        whose = defaultdict(list)
        for entry in self.entries:
            for text in entry.results.warnings:
                whose[text].append(entry.name)
        said = [
            f"{'Every run' if len(names) == len(self.entries) else '; '.join(names)}: {text}"
            for text, names in whose.items()
        ]
        lost = [(e.name, e.state) for e in self.entries if e.state in ("failed", OUTDATED)]
        said += [f"{name}: {state}, and so in no ranking." for name, state in lost + self._absent]
        return said + self.choice_warnings()

    def choice_warnings(self) -> list[str]:
        """Of what may have had a part in the choice, and is not corrected for."""
        said = []
        if race := self.race:
            tried = sum(
                entry.ledger.run.split_key == race.ledgers[0].run.split_key
                for entry in self.entries
                if entry.results.folds and entry.state != "failed"
                if entry.ledger not in race.ledgers
            )
            if tried:
                said.append(
                    f"The correction does not count {formatting.counted(tried, 'other run')} on "
                    "these folds. If they had a part in the choice, race them all together, which "
                    "repeats no fold."
                )
        for own in self.rankings:
            runs = [each.run for rank in own.ranks for each in rank.ledgers]
            seen = sum(any(each.held_out() for each in rank.ledgers) for rank in own.ranks)
            if runs[0].cohort.split.has_holdout and seen > 1:
                said.append(
                    f"The held-out figures of {seen} candidates are open. If they had a part in "
                    "the choice, the chosen one's are optimistic too."
                )
        return said

    def answer(self) -> str:
        if len(self.rankings) == 1:
            return ranking.verdict(
                self.rankings[0], "wins the race" if self.race else "ranks first"
            )
        if self.race:
            standings = self.race.standings
            return (
                f"After fold {standings.rounds}, {len(standings.going)} of "
                f"{len(self.race.ledgers)} candidates are still in the race."
            )
        listed = len(self.entries) + len(self._absent)
        if not (finished := [entry.results for entry in self.entries if entry.is_a_result]):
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
            f"over {len(finished)} finished runs"
            f"{f' of {listed}' if listed > len(finished) else ''}; "
            f"{skipped} of their {planned} folds were skipped"
            f"{f', saving about {saved}' if skipped else ''}."
        )
