"""One race from start to end: open its runs, race them, and report on the winner."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from gepoc.cli import jobs
from gepoc.cli.console import Progress, show_end
from gepoc.cli.jobs import Entry, Outcome
from gepoc.cli.study_text import study_text
from gepoc.cli.tables import text_table
from gepoc.metrics.registry import METRICS
from gepoc.models.reuse import reusing_backbones
from gepoc.report.formatting import score
from gepoc.report.run_report import write_run_report
from gepoc.report.study_report import claim, write_study_report
from gepoc.report.study_summary import StudySummary
from gepoc.results.comparison import TooFewFolds, check_one_split
from gepoc.results.compute import write_results
from gepoc.results.naming import run_names
from gepoc.results.race import Race
from gepoc.store import layout
from gepoc.store.results import Results
from gepoc.store.study_record import Chosen, RaceRecord, record_choice, record_jobs, record_loss
from gepoc.study.candidate import Candidate
from gepoc.study.disk import check_room_for_race
from gepoc.study.events import FoldAccepted, RoundEnded, RunFailed, RunStarted
from gepoc.study.opening import Cohorts, open_run
from gepoc.study.racing import Racing
from gepoc.study.study import is_own_fault, run_study
from gepoc.study.tracking import with_trackers
from gepoc.training.device import using_gpu
from gepoc.training.events import Event, ignore

log = logging.getLogger(__name__)


def race(folder: Path, entries: Sequence[Entry]) -> StudySummary:
    claim(folder)
    outcomes = [Outcome(number=n, overrides=entry[0]) for n, entry in enumerate(entries, 1)]
    margin = entries[0][1].race.margin

    def record() -> None:
        records = jobs.job_records(folder, outcomes)
        record_jobs(folder, records, RaceRecord(jobs=list(records), margin=margin))

    with using_gpu(), ExitStack() as stack:
        with reusing_backbones():
            candidates = _open(entries, outcomes, stack)
        check_one_split([each.run for each in candidates])
        record()
        check_room_for_race(Racing(margin, ignore)(candidates).jobs)
        console = stack.enter_context(_RaceConsole(candidates, outcomes))
        listener = with_trackers([each.run for each in candidates], console)
        sound = run_study(candidates, Racing(margin, listener), listener)
        record()
        _finish_winner(Race([each.ledger for each in sound], margin))
        log.info("\n%s", study_text(summary := write_study_report(folder)))
    for name, outcome in zip(jobs.short_names(outcomes), outcomes, strict=True):
        if outcome.error:
            log.warning("%s failed, and was not in the race: %s", name, outcome.error)
    log.info("Race report: %s", folder / layout.REPORT)
    return summary


def _open(entries: Sequence[Entry], outcomes: list[Outcome], stack: ExitStack) -> list[Candidate]:
    candidates, errors, cohorts = [], [], Cohorts()
    for (_, config, parent), outcome in zip(entries, outcomes, strict=True):
        try:
            opened = open_run(config, parent, sealed=True, cohorts=cohorts)
            candidates.append(stack.enter_context(opened))
            outcome.run = candidates[-1].run.folder
        except Exception as error:  # whatever a model may raise
            if not is_own_fault(error):
                raise
            errors.append(error)
            outcome.fail(error)
    if not candidates:
        raise errors[0]
    for name, outcome in zip(jobs.short_names(outcomes), outcomes, strict=True):
        if outcome.error:
            log.warning("%s cannot start, and the race goes on without it: %s", name, outcome.error)
    return candidates


def _finish_winner(race: Race) -> None:
    assert race.standings.winner is not None
    winner = race.ledgers[race.standings.winner]
    with suppress(TooFewFolds):
        if (result := race.result()) and len(result.ranks) > 1:
            chosen = Chosen(
                candidates=len(result.ranks), metric=race.metric.name, optimism=result.optimism
            )
            record_choice(winner.run.folder, chosen)
    for loser in (each for each in race.ledgers if each is not winner):
        record_loss(loser.run.folder)
        if (loser.run.folder / layout.REPORT).exists():  # of other settings, or of fewer folds
            write_run_report(loser, write_results(loser))
    winner.run.unseal()
    log.info("The winner's own figures, not corrected for the choice:")
    show_end(results := write_results(winner))
    log.info("The winner's report: %s", write_run_report(winner, results))


class _RaceConsole(Progress):
    """The cohort once, a line for each fit, and a table after each round."""

    def __init__(self, candidates: list[Candidate], outcomes: list[Outcome]) -> None:
        super().__init__()
        names = run_names([each.run for each in candidates])
        named = zip((each for each in outcomes if each.run), names, strict=True)
        self._jobs = {each.run: (each, name or f"job {each.number}") for each, name in named}
        self._has_shown_cohort = False

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        match event:
            case RunStarted(folder, cohort, warnings, results):
                if not self._has_shown_cohort:
                    log.info("%s\n", cohort)
                self._has_shown_cohort, name = True, self._jobs[folder][1]
                done = f" ({len(results.folds)} folds finished)" if results.folds else ""
                log.info("%s: %s%s", name, folder, done)
                for warning in warnings:
                    log.warning("%s: %s", name, warning)
            case FoldAccepted(folder, results):
                log.info("%s: %s", self._jobs[folder][1], _fit_line(results))
            case RoundEnded():
                log.info("\n%s\n", _round_table(event))
            case RunFailed(folder, error):
                outcome, name = self._jobs[folder]
                outcome.fail(error)
                log.warning("%s failed, and the race goes on without it: %s", name, error)


def _fit_line(results: Results) -> str:
    own = score(results.metric, results.folds[-1].score)
    return (
        f"fold {len(results.folds)}/{results.planned_folds}, {METRICS[results.metric].noun} {own}"
    )


def _round_table(event: RoundEnded) -> str:
    metric = METRICS[event.metric]
    rows = [
        [row.name, str(row.folds), metric.text(row.score), f"{100 * row.behind:.1f}", row.state]
        for row in event.rows
    ]
    header = [f"After fold {event.folds}", "Folds", metric.title, "Points behind", "State"]
    return text_table(header, rows)
