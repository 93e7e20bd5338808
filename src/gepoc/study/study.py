"""The loop: ask the policy what is next, record its decision, train that fold and count it."""

import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from gepoc.data.cohort.summary import describe
from gepoc.errors import OutOfMemory, Unavailable
from gepoc.results.summary import run_warnings
from gepoc.store import layout
from gepoc.store.study_record import Decision, record_decision
from gepoc.study.candidate import Candidate
from gepoc.study.clerk import Clerk
from gepoc.study.disk import check_room
from gepoc.study.events import FoldAccepted, Planned, RunEnded, RunFailed, RunStarted
from gepoc.study.executors import make_executor
from gepoc.study.policy import Plan, Policy
from gepoc.training.device import lacks_memory
from gepoc.training.events import Listener


def run_study(
    candidates: Sequence[Candidate], policy: Policy, listener: Listener
) -> list[Candidate]:
    """Returns those that did not fail. The failure of the last one is raised.

    A single run is a study of one. The first candidate's settings say where folds train.
    """
    for each in candidates:
        run = each.run
        listener(RunStarted(run.folder, describe(run.cohort), run_warnings(run), each.results))

    try:
        with closing(Clerk()) as clerk:
            sound = _train(candidates, policy, listener, clerk)
    except BaseException:
        with suppress(Exception):  # the first error is the one to show
            clerk.wait()
            for each in candidates:
                each.catch_up()
        raise

    for each in candidates:
        each.catch_up()
    for each in sound:
        if each.results.finished:
            shutil.rmtree(each.run.folder / layout.WORK, ignore_errors=True)
        listener(RunEnded(each.run.folder, each.results))
    return sound


def _train(
    candidates: Sequence[Candidate], policy: Policy, listener: Listener, clerk: Clerk
) -> list[Candidate]:
    sound, has_room, decisions = list(candidates), set(), _Decisions(clerk)
    with closing(make_executor(candidates[0].run.config, listener, clerk)) as executor:
        while jobs := decisions.recorded(policy(sound)).jobs:
            candidate, task = jobs[0].candidate, jobs[0].task
            is_fold = task.fold is not None
            if (candidate, is_fold) not in has_room:  # once for the folds, and once for a refit
                check_room(candidate, executor.capacity)
                has_room.add((candidate, is_fold))
            fits = [(job.candidate.run.folder, job.task) for job in jobs]
            listener(Planned(fits, executor.capacity))
            try:
                unwritten = executor.complete(jobs)
            except Exception as error:  # whatever a model may raise
                if len(sound) > 1 and lacks_memory(error):
                    raise OutOfMemory(
                        f"{candidate.run.folder} ran out of memory. Close other programs, lower "
                        "train.batch_size or leave this candidate out, and run the race again"
                    ) from None
                if len(sound) == 1 or not is_own_fault(error):
                    raise
                sound.remove(candidate)
                listener(RunFailed(candidate.run.folder, str(error) or type(error).__name__))
                continue
            candidate.accept(task, unwritten, clerk)
            if is_fold:
                listener(FoldAccepted(candidate.run.folder, candidate.results))
    return sound


def is_own_fault(error: Exception) -> bool:
    """Otherwise it would strike any candidate, and must not decide among them."""
    return not (isinstance(error, OSError | Unavailable) or lacks_memory(error))


class _Decisions:
    def __init__(self, clerk: Clerk) -> None:
        self._clerk, self._latest = clerk, dict[Candidate, Decision]()

    def recorded(self, plan: Plan) -> Plan:
        for each, reason in plan.reasons.items():
            upcoming = next((job.task.name for job in plan.jobs if job.candidate is each), None)
            decision = Decision(finished_folds=len(each.ledger.folds), next=upcoming, reason=reason)
            if self._latest.get(each) != decision:
                self._latest[each] = decision
                self._clerk.soon(partial(record_decision, each.run.folder, decision))
        return plan
