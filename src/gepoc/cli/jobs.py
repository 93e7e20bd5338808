"""What the jobs of a sweep and of a race have in common: their folders, and their records."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from pydantic import BaseModel

from gepoc.config.compose import validate
from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.store import layout
from gepoc.store.study_record import JobRecord

RUNS = Path("runs")
# A summary is sent around, so it shows none of these settings.
MAY_BE_PATHS = re.compile(
    r"\+*(data\.(root|labels|masks|path_template)|model\.weights|[\w.]*[_.]dir)="
)
# A candidate's overrides, its config and the parent of its folder.
Entry = tuple[list[str], Config, Path]


class Outcome(BaseModel):
    """What became of a job, in whichever process or machine it ran."""

    number: int
    overrides: list[str]
    run: Path | None = None  # None if it failed before it had a folder
    error: str | None = None

    def fail(self, error: Exception | str) -> None:
        self.error = str(error).partition("\n")[0] or type(error).__name__


def study_folder(composed: DictConfig, kind: str) -> Path:
    """Unless the user set hydra.sweep.dir, one that the same command finds again."""
    if composed.hydra.sweep.dir != "auto":
        return Path(composed.hydra.sweep.dir)
    if not _names_each_job(composed) and composed.output_dir is not None:
        return Path(str(composed.output_dir)).expanduser()
    return default_folder(composed, kind)


def default_folder(composed: DictConfig, kind: str) -> Path:
    # Without the quotes that keep a number as text, which earlier releases did not add.
    number = re.compile(r"'([\d.]+|true|false)'", re.IGNORECASE)
    overrides = [number.sub(r"\1", override) for override in composed.hydra.overrides.task]
    return RUNS / f"{kind}-{digest(sorted(overrides))[:8]}"


def refuse_a_single_run(folder: Path) -> None:
    if (folder / layout.MANIFEST).exists():
        raise GepocError(f"{folder} holds a single run. Give these runs another output_dir")


def with_preset(composed: DictConfig) -> list[str]:
    """A preset's sweep and the overrides. Unresolved, as `${seed}` stands for each job's own."""
    hydra: Any = OmegaConf.to_container(composed.hydra, resolve=False)
    preset = hydra["sweeper"].get("params") or {}
    return [*(f"{key}={value}" for key, value in preset.items()), *hydra["overrides"]["task"]]


def combinations(hydra: Hydra, overrides: Sequence[str]) -> list[list[str]]:
    """Each job's own overrides, as Hydra's basic sweeper makes them."""
    parsed = OverridesParser.create(hydra.config_loader).parse_overrides(list(overrides))
    if unlisted := [each.input_line for each in parsed if each.is_interval_sweep()]:
        raise GepocError(f"{unlisted[0]}: the candidates must be listed, as in 1e-4,1e-3")
    (batch,) = BasicSweeper.split_arguments(parsed, None)
    return list(map(list, batch))


def compose_job(hydra: Hydra, config_name: str, overrides: list[str]) -> tuple[Config, Path]:
    """As `placed`, for one of the `combinations`."""
    composed = hydra.compose_config(config_name, overrides, RunMode.RUN)
    with open_dict(composed):
        del composed["hydra"]
    return placed(validate(composed), composed)


def placed(config: Config, composed: DictConfig) -> tuple[Config, Path]:
    """A job's config and the parent of its folder: a shared output_dir holds all the runs."""
    if config.output_dir and not _names_each_job(composed):
        return config.model_copy(update={"output_dir": None}), config.output_dir
    return config, RUNS


def short_names(outcomes: Sequence[Outcome]) -> list[str]:
    shared = set.intersection(*(set(outcome.overrides) for outcome in outcomes))
    return [
        ", ".join(o for o in each.overrides if o not in shared and not MAY_BE_PATHS.match(o))
        or f"job {each.number}"
        for each in outcomes
    ]


def job_records(folder: Path, outcomes: Sequence[Outcome]) -> dict[str, JobRecord]:
    return {
        digest(sorted(each.overrides)): JobRecord(
            settings=name,
            run=os.path.relpath(each.run.resolve(), folder.resolve()) if each.run else None,
            failed=bool(each.error),
        )
        for each, name in zip(outcomes, short_names(outcomes), strict=True)
    }


def _names_each_job(composed: DictConfig) -> bool:
    """Whether output_dir is built from other settings, as in `out/${data.pairs}`."""
    unresolved: Any = OmegaConf.to_container(composed, resolve=False)
    return bool(re.search(r"(?<!\\)\$\{([\w.]+\}|hydra:)", str(unresolved["output_dir"])))
