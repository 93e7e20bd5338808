"""Hands a study's events to each run's tracker, whose failure never ends the study."""

import logging
from collections.abc import Sequence
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.store.run import Run
from gepoc.training.events import Event, Listener

log = logging.getLogger(__name__)


def with_trackers(runs: Sequence[Run], listener: Listener) -> Listener:
    trackers: dict[Path | None, Listener] = {
        run.folder: _tensorboard(run) for run in runs if run.config.tracker == "tensorboard"
    }

    def listen(event: Event) -> None:
        listener(event)
        if tracker := trackers.get(folder := getattr(event, "folder", None)):
            try:
                tracker(event)
            except Exception as error:  # whatever it is, training matters more
                del trackers[folder]
                log.warning("the tracker failed, and %s goes on without it: %s", folder, error)

    return listen


def _tensorboard(run: Run) -> Listener:
    try:
        from gepoc.study.tensorboard_files import TensorBoardFiles
    except ModuleNotFoundError as error:
        raise GepocError(
            f"tracker=tensorboard needs gepoc's [tensorboard] extra ({error})"
        ) from error
    return TensorBoardFiles(run)
