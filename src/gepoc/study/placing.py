"""Keeps a run apart from one of the same settings whose folds were trained in another way."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.models.own_code import has_own_code
from gepoc.store import layout
from gepoc.store.identity import CODE, FILL, Identity
from gepoc.store.manifest import Manifest
from gepoc.store.rescoring import gives_stored_scores, needs_rescoring
from gepoc.store.run import Run

log = logging.getLogger(__name__)


def place(run: Run) -> Run:
    """The run in the folder that it may go on in: the one that it has, or a default one beside."""
    config, identity = run.config, run.identity
    if config.output_dir:
        if cause := _trained_otherwise(run):
            raise GepocError(
                f"{run.folder} holds a different run: {cause}. "
                "Choose another output_dir to train afresh"
            )
        return run
    # The first run of these settings has the name that earlier releases gave it.
    beside = run.folder.with_name(identity.folder_name(config, by_code=True))
    if beside.exists():
        return replace(run, folder=beside)
    if cause := _trained_otherwise(run):
        log.warning("not resuming %s: %s", run.folder, cause)
        return replace(run, folder=beside)
    earlier = run.folder.with_name(identity.without(FILL).folder_name(config))
    if not run.folder.exists() and (cause := _trained_otherwise(replace(run, folder=earlier))):
        log.warning("not resuming %s: %s", earlier, cause)
    return run


def check_folder(run: Run) -> None:
    """As `Run.check_folder`, where `place` has vouched for a run with no record of its code."""
    stored = _stored_identity(run.folder)
    if stored and CODE not in stored.fingerprints:
        run = replace(run, identity=run.identity.without(CODE))
    run.check_folder()


def _trained_otherwise(run: Run) -> str | None:
    """Why the folds in its folder are not this run's, though the data and settings are the same."""
    stored, identity, model = _stored_identity(run.folder), run.identity, run.config.model
    if not stored or stored.without(CODE, FILL) != identity.without(CODE, FILL):
        return None
    if stored.fingerprints.get(FILL) != identity.fingerprints.get(FILL):
        return "an earlier gepoc augmented its slices with a black background, which is now air"
    if CODE in stored.fingerprints:
        return None if stored == identity else f"the code of {model.target} has changed"
    if not needs_rescoring(run):
        return None
    if gives_stored_scores(run, run.tasks, run.config.cache_dir) is False:
        cause = "another network's cached features"
        cause = f"other code for {model.target}" if has_own_code(model) else cause
        return f"its folds' weights do not give their scores, as when trained with {cause}"
    if has_own_code(model):
        log.info(
            "%s has no record of its model's code. No stored score speaks against today's, "
            "which is taken as its own from now on",
            run.folder,
        )
    return None


def _stored_identity(folder: Path) -> Identity | None:
    with suppress(GepocError, OSError):  # there is none, or `Run.check_folder` names the damage
        return Manifest.read(folder / layout.MANIFEST).identity
    return None
