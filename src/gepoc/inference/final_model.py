"""A finished run's model: the mean probability of its folds' networks, or its refit."""

import logging
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from gepoc.data.cohort.cohort import Cohort
from gepoc.data.preprocessing import PREPROCESSING_VERSION
from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.tensors import Tensors, copy_into
from gepoc.models.weight_files import load_weights
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.fold_record import WEIGHTS, FoldRecord
from gepoc.store.identity import CODE
from gepoc.store.pruning import refuse_pruned
from gepoc.store.rescoring import gives_stored_scores, needs_rescoring, untrained_network
from gepoc.store.run import Run
from gepoc.training.cards import choose_device
from gepoc.training.device import using_gpu
from gepoc.training.serving import Scored, Served

log = logging.getLogger(__name__)


def members(run: Run, with_weights: bool = True) -> list[FoldRecord]:
    if found := Ledger(run).final_model():
        if with_weights:
            refuse_pruned(run.folder, [member.folder for member in found])
        return found
    raise GepocError(f"{run.folder} is unfinished. Run its train command again first")


def new_network(run: Run) -> Network:
    """The run's network with its frozen layers, ready for `load_member`."""
    _log_code_warnings(run)
    return _with_frozen_layers(run)


def _with_frozen_layers(run: Run) -> Network:
    network = untrained_network(run).eval()
    if network.frozen_stages:
        _load(network.state(frozen=True), run.folder / layout.FROZEN_WEIGHTS)
    return network


def load_member(network: Network, member: FoldRecord) -> Network:
    _load(network.state(frozen=False), member.folder / WEIGHTS)
    return network


def score(run: Run, cohort: Cohort, cache_dir: Path, device_name: str) -> Scored:
    """The members' mean for each sample. Frozen layers, which they share, run once."""
    _check_code(run)
    device, rows = choose_device(device_name), np.arange(len(cohort.samples))
    settings, votes = run.config.train.model_copy(update={"augment": False}), []
    with using_gpu():
        network = _with_frozen_layers(run).move_to(device)
        served = Served(network, cohort, settings, device, cache_dir, keep_features=False)
        for member in tqdm(members(run), "scoring", unit="network", leave=False, disable=None):
            load_member(network, member)
            votes.append(served.score(rows))
    return Scored(*(np.mean(each, axis=0) for each in zip(*votes, strict=True)))


def input_warnings(run: Run, cohort: Cohort) -> list[str]:
    """The cohort's own, and whether the run's model may never have seen such inputs."""
    warnings = [*cohort.remarks.warnings, *_check_code(run)]
    if set(cohort.slices.units) - set(run.cohort.slices.units):
        warnings.append(
            "DICOM and pictures meet here: the model was trained on one and is given the other. "
            "The scores hold only if the pictures were saved in the run's data.window."
        )
    sizes, known = cohort.samples.sizes, run.cohort.samples.sizes
    if odd := ((sizes * 2 < known.min()) | (sizes > 2 * known.max())).sum():
        warnings.append(
            f"{odd} scan(s) are far shorter or longer than the run's, which have {known.min()} to "
            f"{known.max()} slices. The model expects whole scans like those."
        )
    if run.identity.preprocessing != PREPROCESSING_VERSION:
        warnings.append(
            f"The model was trained with version {run.identity.preprocessing} of gepoc's "
            f"preprocessing, and is given version {PREPROCESSING_VERSION}. Its scores may differ."
        )
    return warnings


@lru_cache(maxsize=1)  # an export builds a network for each fold
def _log_code_warnings(run: Run) -> None:
    for warning in _check_code(run):
        log.warning(warning)


@lru_cache(maxsize=1)
def _check_code(run: Run) -> list[str]:
    """Other code may score only if it gives the scores that the run kept. Returns warnings."""
    recorded, model = run.identity.fingerprints.get(CODE), run.config.model
    if not needs_rescoring(run) or recorded == untrained_network(run).code:
        return []
    with TemporaryDirectory() as scratch:
        cache_dir = run.config.cache_dir if run.config.cache_dir.is_dir() else Path(scratch)
        agrees = gives_stored_scores(run, run.tasks[:1], cache_dir)
    changed = f"code of {model.target} has changed since the run was trained"
    advice = "Put back the code that it was trained with, or train again"
    if recorded and agrees:
        return [f"The {changed}. On one batch of test slices it still gives the stored scores."]
    if recorded:
        raise GepocError(f"the {changed}. {advice}")
    if agrees is None:
        return [
            "The run has no record of its model's code, and its test slices could not be scored "
            f"again. These scores hold only if {model.target} is unchanged, which the run's train "
            "command checks and records."
        ]
    if not agrees:
        raise GepocError(
            f"{model.target} does not give the scores that the run stored: its code has changed, "
            f"or it was trained on another network's cached features. {advice}"
        )
    return []


def _load(live: Tensors, path: Path) -> None:
    try:
        copy_into(live, load_weights(path))
    except (KeyError, RuntimeError) as error:
        raise GepocError(f"{path} does not fit the model ({error})") from error
