"""Composes the YAML configs with Hydra, and validates the result."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import ValidationError

from gepoc.config.as_typed import INPUTS, as_typed
from gepoc.config.base import flatten
from gepoc.config.data import GROUPINGS
from gepoc.config.schema import Config
from gepoc.config.training import WHOLE_ENCODER
from gepoc.errors import GepocError

CONFIG_PACKAGE = "gepoc.configs"
CONFIG_NAME = "train"


def _if_demo(demo: Any, real: Any, *, _root_: DictConfig) -> Any:
    is_demo = not OmegaConf.is_missing(_root_.data, "root") and _root_.data.root is None
    return demo if is_demo else real


def _if_scan(scans: Any, slices: Any, *, _root_: DictConfig) -> Any:
    return scans if _root_.data.get("sample") == "scan" else slices


def _if_frozen(frozen: Any, trained: Any, *, _root_: DictConfig) -> Any:
    return frozen if _root_.model.freeze in WHOLE_ENCODER else trained


def _if_own_parts(own: Any, dealt: Any, *, _root_: DictConfig) -> Any:
    return own if _root_.cv.get("part_column") or _root_.cv.group_by not in GROUPINGS else dealt


for resolver in (_if_demo, _if_scan, _if_frozen, _if_own_parts):
    OmegaConf.register_new_resolver(resolver.__name__[1:], resolver, replace=True)


def load(overrides: Sequence[str] = (), config_dir: Path | None = None) -> Config:
    """The validated config for these Hydra overrides."""
    with short_errors():
        return validate(_compose(overrides, config_dir))


@contextmanager
def engine(config_dir: Path | str | None, config_path: str | None = None) -> Iterator[Hydra]:
    version.setbase("1.3")
    search_path = create_config_search_path(config_path or f"pkg://{CONFIG_PACKAGE}")
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise GepocError(f"--config-dir: {Path(config_dir).absolute()} is not a folder")
        own = f"file://{Path(config_dir).absolute()}"
        search_path.prepend("command-line", own, SearchPathQuery(provider="schema"))
    try:
        yield Hydra.create_main_hydra2("gepoc", search_path)
    finally:
        GlobalHydra.instance().clear()


def validate(composed: DictConfig) -> Config:
    try:
        _refuse_misread_paths(composed)
        settings: Any = OmegaConf.to_object(composed)
        if type(settings.get("output_dir")) is int:  # as from `output_dir=${seed}`
            settings["output_dir"] = str(settings["output_dir"])
        return Config.model_validate(settings)
    except MissingMandatoryValue as error:
        raise GepocError(f"{error.full_key} must be set: add {error.full_key}=...") from error
    except ValidationError as error:
        raise GepocError("; ".join(map(_describe_invalid, error.errors()))) from error


@contextmanager
def short_errors() -> Iterator[None]:
    """Turn Hydra's several-line failures into one line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise GepocError(_describe_failure(error)) from error


def _refuse_misread_paths(composed: DictConfig) -> None:
    """In a config file, YAML has read `2024_01` as 202401 and `010` as 8, and kept no trace."""
    for key, number in flatten(OmegaConf.to_container(composed)).items():
        if type(number) not in (int, float):
            continue
        if key in ("output_dir", "cache_dir") or (key in INPUTS and _has_other_spelling(number)):
            raise GepocError(
                f"{key} is read as the number {number}. In its config file, put it in quotes"
            )


def _has_other_spelling(number: float) -> bool:
    names = [path.name for path in Path.cwd().iterdir() if re.fullmatch(r"\d[\w.]*", path.name)]
    return any(name != str(number) and OmegaConf.create(f"[{name}]")[0] == number for name in names)


def _compose(overrides: Sequence[str], config_dir: Path | None = None) -> DictConfig:
    with ExitStack() as stack:
        if not GlobalHydra.instance().is_initialized():  # it is, within a sweep
            stack.enter_context(engine(config_dir))
        return hydra.compose(CONFIG_NAME, as_typed(overrides))


def _describe_invalid(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return _describe_unknown(key)
    reason = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict):
        return f"{key}: {reason}" if key else reason
    return f"{key}={problem['input']}: {reason}"


def _describe_unknown(key: str) -> str:
    known = flatten(OmegaConf.to_container(_compose([])))
    close = difflib.get_close_matches(key, [*known, "model", "stopping", "experiment"], n=1)
    hint = f"Did you mean {close[0]}?" if close else "`gepoc train --help` lists them."
    return f"there is no setting {key}. {hint}"


def _describe_failure(error: Exception) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.options:
        missing, options = error.missing_cfg_file or "", ", ".join(error.options)
        extra = " (or install gepoc's [launchers] extra)" if "launcher" in missing else ""
        return f"there is no {missing}. Choose from: {options}{extra}"
    if isinstance(error, OverrideParseException):
        return f"cannot read the override {error.override}. Write it as key=value"
    if unknown := re.match(r"Could not override '(.+?)'", first_line):
        return _describe_unknown(unknown[1])
    if first_line.startswith("Ambiguous value"):
        return f"{first_line}. Add -m to sweep over the values, or write a list as [a,b]."
    return first_line
