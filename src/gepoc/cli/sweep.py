"""The multirun side of `gepoc train`: Hydra launches each run, and one summary covers them."""

import logging
import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gepoc.cli import log_to_console
from gepoc.cli.streams import outliving_readers
from gepoc.cli.tables import text_table
from gepoc.config.as_typed import quoted
from gepoc.config.compose import short_errors, validate
from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.store import layout

log = logging.getLogger(__name__)

RUNS = Path("runs")
# A summary is sent around, so it shows none of these settings.
MAY_BE_PATHS = re.compile(r"data\.(root|labels|path_template)|model\.weights|.*_dir|.*\.dir")


@dataclass
class Outcome:
    """What a job returns, from whichever process or machine it ran on."""

    number: int
    overrides: list[str]
    run: Path | None = None  # None if it failed before it had a folder
    error: str | None = None


def launch(hydra: Hydra, config_name: str, overrides: list[str]) -> None:
    """Run every job, summarise them, and fail if any did."""
    # Jobs stay in the working folder, where relative paths mean what they meant when typed.
    overrides = [*overrides, "hydra.mode=MULTIRUN", "hydra.job.chdir=false"]
    composed = hydra.compose_config(config_name, overrides, RunMode.MULTIRUN)
    folder = _folder(composed)
    # Hydra keeps its folder's path in a config, where a `${` would be parsed.
    for_hydra = _default_folder(composed) if "${" in str(folder) else folder
    overrides.append(f"hydra.sweep.dir={quoted(str(for_hydra))}")
    batches = hydra.multirun(config_name, partial(_run_job, folder), overrides)
    outcomes: list[Outcome] = [job.return_value for batch in batches or () for job in batch]

    if any(outcome.run for outcome in outcomes) or (folder / layout.STUDY).exists():
        _summarise(folder, outcomes)
    if failures := [f"\n  job {each.number}: {each.error}" for each in outcomes if each.error]:
        raise GepocError(f"{len(failures)} of {len(outcomes)} jobs failed:{''.join(failures)}")


def _folder(composed: DictConfig) -> Path:
    """Unless the user set hydra.sweep.dir, one that the same command finds again."""
    if composed.hydra.sweep.dir != "auto":
        return Path(composed.hydra.sweep.dir)
    if not _names_each_job(composed) and composed.output_dir is not None:
        return Path(str(composed.output_dir)).expanduser()
    return _default_folder(composed)


def _default_folder(composed: DictConfig) -> Path:
    # Without the quotes that keep a number as text, which earlier releases did not add.
    number = re.compile(r"'([\d.]+|true|false)'", re.IGNORECASE)
    overrides = [number.sub(r"\1", override) for override in composed.hydra.overrides.task]
    return RUNS / f"sweep-{digest(sorted(overrides))[:8]}"


def _names_each_job(composed: DictConfig) -> bool:
    """Whether output_dir is built from other settings, as in `out/${data.pairs}`."""
    unresolved: Any = OmegaConf.to_container(composed, resolve=False)
    return bool(re.search(r"(?<!\\)\$\{([\w.]+\}|hydra:)", str(unresolved["output_dir"])))


@outliving_readers()  # again, as a launcher may have started another process
def _run_job(folder: Path, composed: DictConfig) -> Outcome:
    log_to_console()
    hydra = HydraConfig.get()
    outcome = Outcome(hydra.job.num + 1, list(hydra.overrides.task))
    log.info("\n== Job %d: %s", outcome.number, " ".join(hydra.overrides.task))

    def note_run(run: Path) -> None:
        outcome.run = run.absolute()

    try:
        if (folder / layout.MANIFEST).exists():
            raise GepocError(f"{folder} holds a single run. Give the sweep another output_dir")
        with short_errors():
            config = validate(composed)
        parent = RUNS
        if config.output_dir and not _names_each_job(composed):
            parent, config = config.output_dir, config.model_copy(update={"output_dir": None})
        from gepoc.cli.job import train

        train(config, parent, note_run)
    except Exception as error:  # whatever it is, the other jobs go on
        log.error("%s", error, exc_info=not isinstance(error, GepocError | OSError))
        outcome.error = str(error).partition("\n")[0] or type(error).__name__
    return outcome


def _summarise(folder: Path, outcomes: list[Outcome]) -> None:
    from gepoc.report.study_report import claim, write_study_report
    from gepoc.store.study_record import JobRecord, record_jobs

    runs = [outcome.run for outcome in outcomes if outcome.run]
    if len(set(runs)) < len(runs):
        log.warning(
            "some jobs differ in no setting that changes a fold, so they share a run and a "
            "row. To compare stop rules, train with stopping=none and use `gepoc replay`"
        )
    shared = set.intersection(*(set(outcome.overrides) for outcome in outcomes))
    jobs = {}
    for each in outcomes:
        own = [
            o
            for o in each.overrides
            if o not in shared and not MAY_BE_PATHS.fullmatch(o.partition("=")[0].lstrip("+"))
        ]
        jobs[digest(sorted(each.overrides))] = JobRecord(
            settings=", ".join(own) or f"job {each.number}",
            run=os.path.relpath(each.run.resolve(), folder.resolve()) if each.run else None,
            failed=bool(each.error),
        )
    claim(folder)
    record_jobs(folder, jobs)
    log.info("\n%s", text_table(*write_study_report(folder)))
    log.info("Sweep report: %s", folder / layout.REPORT)
