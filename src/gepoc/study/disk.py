"""Finds a disk too small before training does: for a run, a sweep or a race."""

import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.models.backbones import build_backbone
from gepoc.models.network import Network
from gepoc.models.own_code import has_own_code
from gepoc.models.tensors import size_in_bytes
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.study.candidate import Candidate, Job
from gepoc.study.opening import Cohorts, find_run

log = logging.getLogger(__name__)

# The weights, the best weights and Adam's two moments; twice, while one replaces another.
CHECKPOINT_COPIES = 8
ROOM_FOR_RESULTS = 20_000_000
ADVICE = "Make room, as with `gepoc prune`, or choose another output_dir"


class Need(NamedTuple):
    """What one run has yet to write."""

    folder: Path
    fits: int
    trained: int  # bytes of one fit's weights
    frozen: int = 0  # bytes, if they are not stored yet


def check_room(candidate: Candidate, side_by_side: int) -> None:
    need = _need(candidate, len(candidate.ledger.missing_tasks()))
    _refuse_shortage("run", [need], side_by_side)


def check_room_for_race(jobs: Sequence[Job]) -> None:
    """Refuse it if one winner and the first round cannot fit. Most other folds are never run."""
    most = [_need(*each) for each in Counter(job.candidate for job in jobs).items()]
    if not most:
        return
    workers = _workers(jobs[0].candidate.run.config)
    winner = max(most, key=lambda need: need.fits * need.trained)
    least = [need if need is winner else need._replace(fits=1) for need in most]
    _refuse_shortage("race", least, workers)
    if shortage := _shortage(most, workers):
        log.warning(
            "if it drops nobody, the race %s. Should the disk fill up, use "
            "`gepoc prune --dropped` and run the same command again",
            shortage,
        )


def check_room_for_sweep(jobs: Sequence[tuple[Config, Path]], at_once: int) -> None:
    """Each job is a config and the parent of its folder. One that cannot start needs no room."""
    side_by_side = at_once * max(_workers(config) for config, _ in jobs)
    with suppress(Exception):  # whatever a model may raise
        if not _shortage([_upper_bound(*job) for job in jobs], side_by_side):
            return
    # Only now, since it takes each job's data and network to know which folds it has already.
    needs, cohorts = {}, Cohorts()
    for job in jobs:
        with suppress(Exception):  # the job will say what is wrong with it
            need = _exact_need(*job, cohorts)
            needs[need.folder] = need
    _refuse_shortage("sweep", needs.values(), side_by_side)


def _need(candidate: Candidate, fits: int) -> Need:
    return Need(candidate.run.folder, fits, _bytes(candidate.network, frozen=False))


def _upper_bound(config: Config, parent: Path) -> Need:
    # A user's module may make tensors as it is imported, which must be real ones.
    with torch.random.fork_rng([]), torch.device("cpu" if has_own_code(config.model) else "meta"):
        size = size_in_bytes(build_backbone(config.model, classes=2).state_dict())
    return Need(config.output_dir or parent, config.cv.folds + 1, size)


def _exact_need(config: Config, parent: Path, cohorts: Cohorts) -> Need:
    run, network = find_run(config, parent, cohorts)
    ledger = Ledger(run)
    fits = len(ledger.missing_tasks()) + (
        ledger.needs_another_fold and config.final_model == "refit"
    )
    frozen = 0 if (run.folder / layout.MANIFEST).exists() else _bytes(network, frozen=True)
    return Need(run.folder, fits, _bytes(network, frozen=False), frozen)


def _bytes(network: Network, frozen: bool) -> int:
    return size_in_bytes(network.state(frozen=frozen))


def _workers(config: Config) -> int:
    """As far as the settings say. Each run is checked again once the cluster is known."""
    return config.executor.workers or 1


def _refuse_shortage(what: str, needs: Iterable[Need], side_by_side: int) -> None:
    if shortage := _shortage(needs, side_by_side):
        raise GepocError(f"the {what} {shortage}. {ADVICE}")


def _shortage(needs: Iterable[Need], side_by_side: int) -> str | None:
    by_disk = defaultdict(list)
    for need in needs:
        if need.fits:
            by_disk[_nearest(need.folder).stat().st_dev].append(need)
    for own in by_disk.values():
        fits = sorted((need.trained for need in own for _ in range(need.fits)), reverse=True)
        work = {file for need in own for file in need.folder.glob(f"{layout.WORK}/*/*.safetensors")}
        needed = (
            sum(fits)
            + CHECKPOINT_COPIES * sum(fits[:side_by_side])
            + sum(need.frozen + ROOM_FOR_RESULTS for need in own)
            - sum(file.stat().st_size for file in work)
        )
        if (free := shutil.disk_usage(folder := _nearest(own[0].folder)).free) < needed:
            return (
                f"needs up to {needed / 1e9:.2f} GB for weights and checkpoints, and the disk of "
                f"{folder} has {free / 1e9:.2f} GB free"
            )
    return None


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.absolute().parents) if each.exists())
