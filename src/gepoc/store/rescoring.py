"""Whether today's network is the one that a run trained, judged by the scores that it kept."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gepoc.errors import GepocError
from gepoc.models.backbones import TIMM_TARGET
from gepoc.models.building import rebuild_network
from gepoc.models.network import Network
from gepoc.models.own_code import has_own_code
from gepoc.models.tensors import copy_into
from gepoc.models.weight_files import load_weights
from gepoc.store import layout
from gepoc.store.fold_record import WEIGHTS, FoldRecord
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.training.cards import choose_device
from gepoc.training.serving import Served

# Of log probabilities. Processors round differently, and a GPU may have tested in TF32.
CPU_TOLERANCE, GPU_TOLERANCE = 1e-3, 0.05


def untrained_network(run: Run) -> Network:
    cohort = run.cohort
    return rebuild_network(
        run.config.model, len(cohort.classes), run.config.seed, cohort.preprocessing
    )


def needs_rescoring(run: Run) -> bool:
    """Whether such a run, if it has no record of its code, may have trained another network.

    Earlier releases could also take another timm network's cached features for this one's.
    """
    model, is_cached = run.config.model, not run.config.train.augment
    return has_own_code(model) or (
        model.target == TIMM_TARGET and model.freeze != "none" and is_cached
    )


def gives_stored_scores(run: Run, tasks: Sequence[Task], cache_dir: Path) -> bool | None:
    """On the first test batch of each of these folds. None if none of them can tell."""
    network = untrained_network(run).move_to(choose_device("cpu"))
    verdicts = []
    for task in tasks:
        try:
            if record := run.record(task):
                verdicts.append(_agrees(run, network, record, cache_dir))
        except (GepocError, OSError):  # the fold is damaged, or the data is gone
            continue
    known = [verdict for verdict in verdicts if verdict is not None]
    return all(known) if known else None


def _agrees(run: Run, network: Network, record: FoldRecord, cache_dir: Path) -> bool | None:
    stored = load_weights(record.folder / WEIGHTS)
    if network.frozen_stages:
        stored |= load_weights(run.folder / layout.FROZEN_WEIGHTS)
    size = 1 if run.cohort.preprocessing.by_scan else run.config.train.test_batch_size
    batch = np.arange(len(record.test.rows))[:size]
    # As if augmented, so that no cached feature stands in for the network's own.
    settings = run.config.train.model_copy(update={"augment": True})
    cohort = run.cohort.subset(record.test.rows[batch])
    served = Served(network, cohort, settings, choose_device("cpu"), cache_dir)
    try:
        copy_into(network.backbone.state_dict(), stored)
        first, second = (served.score(batch).probabilities for _ in "12")
    except (KeyError, RuntimeError, GepocError):  # other layers, or output that is not finite
        return False
    if not np.array_equal(first, second):  # it draws random numbers even in testing
        return None
    tolerance = CPU_TOLERANCE if record.training.device == "CPU" else GPU_TOLERANCE
    now, then = (np.log(each + 1e-300) for each in (first, record.test.probabilities[batch]))
    return np.allclose(now, then, tolerance, tolerance)
