"""The multirun side of `gepoc train`: Hydra launches each run, and one summary covers them."""

import json
import logging
import os
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from gepoc.cli import jobs, log_to_console
from gepoc.cli.jobs import Outcome
from gepoc.cli.streams import outliving_readers
from gepoc.config.as_typed import quoted
from gepoc.config.compose import short_errors, validate
from gepoc.errors import GepocError
from gepoc.io.files import PARTIAL_SUFFIX, write_json
from gepoc.models.reuse import reusing_backbones
from gepoc.store import layout

log = logging.getLogger(__name__)

# Nobody chooses a model by these, so a sweep over them alone shows its held-out figures.
NO_CHOICE = {"data.pairs", "data.root", "data.labels", "data", "seed", "cv.seed"}


def launch(hydra: Hydra, config_name: str, overrides: list[str]) -> None:
    """Run every job, summarise them, and fail if any did."""
    # Jobs stay in the working folder, where relative paths mean what they meant when typed.
    overrides = [*overrides, "hydra.mode=MULTIRUN", "hydra.job.chdir=false"]
    composed = hydra.compose_config(config_name, overrides, RunMode.MULTIRUN)
    jobs.refuse_a_single_run(folder := jobs.study_folder(composed, "sweep"))
    # Hydra keeps its folder's path in a config, where a `${` would be parsed.
    for_hydra = jobs.default_folder(composed, "sweep") if "${" in str(folder) else folder
    overrides.append(f"hydra.sweep.dir={quoted(str(for_hydra))}")
    if "direction" in composed.hydra.sweeper:  # Optuna's sweeper would seek the worst model
        overrides.insert(0, "hydra.sweeper.direction=maximize")

    _check_room(hydra, config_name, composed)

    # A job returns its metric, as Optuna's sweeper needs, and leaves the rest in a file.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".jobs-", folder) as scratch:
        job = partial(_run_job, Path(scratch).absolute(), not _swept(composed) <= NO_CHOICE)
        with reusing_backbones():
            batches = hydra.multirun(config_name, job, overrides)
        # Asking for a job's value raises what ended it, such as an interrupt.
        _ = [each.return_value for batch in batches or () for each in batch]
        texts = [path.read_text(encoding="utf-8") for path in Path(scratch).glob("*.json")]
    outcomes = sorted((Outcome(**json.loads(text)) for text in texts), key=lambda each: each.number)

    if outcomes and (any(each.run for each in outcomes) or (folder / layout.STUDY).exists()):
        _summarise(folder, outcomes)
    if failures := [f"\n  job {each.number}: {each.error}" for each in outcomes if each.error]:
        raise GepocError(f"{len(failures)} of {len(outcomes)} jobs failed:{''.join(failures)}")


def _check_room(hydra: Hydra, config_name: str, composed: DictConfig) -> None:
    if not composed.hydra.sweeper._target_.endswith(".BasicSweeper"):
        return  # others choose their jobs as they go
    valid = []
    for own in jobs.combinations(hydra, jobs.with_preset(composed)):
        with suppress(GepocError), short_errors():  # the job will say what is wrong with it
            valid.append(jobs.compose_job(hydra, config_name, own))
    if len(valid) > 1:
        from gepoc.study.disk import check_room_for_sweep

        launcher = composed.hydra.launcher
        at_once = launcher.get("n_jobs") or launcher.get("array_parallelism") or 1
        check_room_for_sweep(valid, at_once if at_once > 0 else os.cpu_count() or 1)


def _swept(composed: DictConfig) -> set[str]:
    parsed = OverridesParser.create().parse_overrides(jobs.with_preset(composed))
    return {
        key
        for key, each in {each.key_or_group: each for each in parsed}.items()
        if each.is_sweep_override()
    }


@outliving_readers()  # again, as a launcher may have started another process
def _run_job(scratch: Path, sealed: bool, composed: DictConfig) -> float:
    log_to_console()
    hydra = HydraConfig.get()
    value = 0.0  # of a failed job: the worst there is, since a NaN would end Optuna's sweep
    outcome = Outcome(number=hydra.job.num + 1, overrides=list(hydra.overrides.task))
    log.info("\n== Job %d: %s", outcome.number, " ".join(outcome.overrides))

    def note_run(run: Path) -> None:
        outcome.run = run.absolute()

    try:
        with short_errors():
            config, parent = jobs.placed(validate(composed), composed)
        from gepoc.cli.job import train

        if estimate := train(config, parent, note_run, sealed).estimate:
            value = estimate.mean
    except Exception as error:  # whatever it is, the other jobs go on
        log.error("%s", error, exc_info=not isinstance(error, GepocError | OSError))
        outcome.fail(error)
    write_json(
        scratch / f"{outcome.number}.json",
        dict(outcome) | {"run": outcome.run and str(outcome.run)},
    )
    return value


def _summarise(folder: Path, outcomes: list[Outcome]) -> None:
    from gepoc.cli.study_text import study_text
    from gepoc.report.study_report import claim, write_study_report
    from gepoc.store.study_record import record_jobs

    runs = [outcome.run for outcome in outcomes if outcome.run]
    if len(set(runs)) < len(runs):
        log.warning(
            "some jobs differ in no setting that changes a fold, so they share a run and a "
            "row. To compare stop rules, train with stopping=none and use `gepoc replay`"
        )
    claim(folder)
    record_jobs(folder, jobs.job_records(folder, outcomes))
    log.info("\n%s", study_text(write_study_report(folder)))
    log.info("Sweep report: %s", folder / layout.REPORT)
