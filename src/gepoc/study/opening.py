"""From a config to a locked run folder: every check that can fail is made before training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gepoc.config.data import DataSettings
from gepoc.config.schema import Config
from gepoc.data.cohort.assembly import build_cohort
from gepoc.data.cohort.cohort import SplitCohort
from gepoc.data.demo import or_demo
from gepoc.data.root import check_outside_data
from gepoc.errors import GepocError
from gepoc.models.building import build_network
from gepoc.models.network import Network
from gepoc.models.weights import WeightsUnreachable, fingerprints, load_starting_weights
from gepoc.store import layout
from gepoc.store.identity import Identity
from gepoc.store.lock import exclusive
from gepoc.store.pruning import how_to_restore, pruned_fits
from gepoc.store.run import Run
from gepoc.study.candidate import Candidate
from gepoc.study.executors import import_dask_executor
from gepoc.study.placing import check_folder, place
from gepoc.study.repair import keep_frozen_layers, repair
from gepoc.training.cards import choose_device

log = logging.getLogger(__name__)


class Cohorts:
    """Runs that are opened together read their data once."""

    def __init__(self) -> None:
        self._built: dict[str, SplitCohort] = {}

    def of(self, data: DataSettings, config: Config) -> SplitCohort:
        traits = config.report.subgroups or ()
        arguments = data, config.cv, config.split_seed, config.cache_dir, traits
        if (key := repr(arguments)) not in self._built:
            self._built[key] = build_cohort(*arguments)
        return self._built[key]


@contextmanager
def open_run(
    config: Config, parent: Path, sealed: bool = False, cohorts: Cohorts | None = None
) -> Iterator[Candidate]:
    """The run for `config`, new or resumed, in its `output_dir` or else under `parent`.

    `sealed` keeps its held-out figures back.
    """
    if config.executor.kind == "dask":
        import_dask_executor()
    if not config.executor.address:
        choose_device(config.device)
    run, network = find_run(config, parent, cohorts)
    folder = run.folder
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        check_folder(run)
        repair(run)
        run.save()
        keep_frozen_layers(run, network)
        if sealed:
            run.seal()
        else:
            run.unseal()
        with _log_file(folder / layout.LOG):
            if pruned_fits(folder):
                log.info("The weights of earlier folds were pruned. %s", how_to_restore(folder))
            yield Candidate(run, network)


def find_run(config: Config, parent: Path, cohorts: Cohorts | None = None) -> tuple[Run, Network]:
    """The run and its untrained network. Nothing is locked or written, but for the cache."""
    data = or_demo(config.data, config.cache_dir)
    check_outside_data(config.output_dir or parent, data)
    cohort = (cohorts or Cohorts()).of(data, config)
    network = build_network(config.model, len(cohort.classes), config.seed, cohort.preprocessing)
    cv = config.cv.model_copy(update={"folds": cohort.split.folds})  # a column may decide them
    config = config.model_copy(update={"model": network.settings, "cv": cv})
    try:
        weights = load_starting_weights(network, config.model)
    except WeightsUnreachable:
        if config.data.root is not None:
            raise
        log.warning("the ImageNet weights are out of reach, so the demo starts from random ones")
        model = config.model.model_copy(update={"weights": "none"})
        config = config.model_copy(update={"model": model})
        weights = load_starting_weights(network, model)

    identity = Identity.of(config, cohort, fingerprints(network, weights))
    folder = config.output_dir or parent / identity.folder_name(config)
    return place(Run(folder, config, cohort, identity, weights)), network


@contextmanager
def _log_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(lambda line: getattr(line, layout.ONLY_IN_LOG_OF, path.parent) == path.parent)
    logger = logging.getLogger("gepoc")
    logger.addHandler(handler)
    try:
        yield
    except (GepocError, OSError) as error:
        # To the file alone: the command prints it.
        handler.handle(logging.makeLogRecord({"msg": str(error), "levelname": "ERROR"}))
        raise
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):  # on a full disk, the first error is the one to show
            handler.close()
