"""The final model in a run folder: its folds' networks, or its refit."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gepoc.errors import GepocError
from gepoc.inference.description import Description
from gepoc.inference.final_model import FROZEN, TrainedModel
from gepoc.models.tensors import Tensors
from gepoc.models.trust import refuse_untrusted
from gepoc.models.weight_files import load_weights
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.fold_record import WEIGHTS, FoldRecord
from gepoc.store.identity import CODE
from gepoc.store.pruning import refuse_pruned
from gepoc.store.rescoring import gives_stored_scores, needs_rescoring, untrained_network
from gepoc.store.run import Run


def members(ledger: Ledger) -> list[FoldRecord]:
    if found := ledger.final_model():
        return found
    raise GepocError(f"{ledger.run.folder} is unfinished. Run its train command again first")


def model_of_run(ledger: Ledger, trust: bool) -> TrainedModel:
    run, fits = ledger.run, [member.folder for member in members(ledger)]
    if not trust:
        refuse_untrusted(run.config.model, run.folder)
    refuse_pruned(run.folder, fits)
    files = {fit.name: fit / WEIGHTS for fit in fits} | {FROZEN: run.folder / layout.FROZEN_WEIGHTS}

    def weights(name: str) -> Tensors:
        return load_weights(files[name])

    return TrainedModel(run.folder, Description.of(ledger), weights, _check_code(run), run.cohort)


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
