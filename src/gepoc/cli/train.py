"""`gepoc train`: one job, or a sweep under any Hydra launcher.

It drives Hydra's engine, whose version is pinned, and not `hydra.main`: that reads `sys.argv`,
prints errors its own way and drops what a sweep's jobs return.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hydra._internal.hydra import Hydra
from hydra.types import RunMode

from gepoc.cli import jobs, sweep
from gepoc.cli.hydra_flags import hydra_flags
from gepoc.config.as_typed import as_typed
from gepoc.config.compose import CONFIG_NAME, engine, load, short_errors, validate
from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.report.drawing_helpers import drawing_helpers


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    hydras_parser = hydra_flags(parser.prog)
    args = hydras_parser.parse_intermixed_args(argv)
    name = args.config_name or CONFIG_NAME
    with short_errors(), engine(args.config_dir, args.config_path) as hydra:
        # A preset, too, can make a sweep of it.
        mode = RunMode.MULTIRUN if args.multirun else hydra.get_mode(name, as_typed(args.overrides))
        overrides = args.overrides = as_typed(args.overrides, sweeping=mode == RunMode.MULTIRUN)
        if _shows_only(hydra, name, hydras_parser, args):
            return
        if mode == RunMode.MULTIRUN:
            with drawing_helpers():
                sweep.launch(hydra, name, overrides)
            return
        # Trained outside Hydra's job, which would add lines of its own to an error.
        config = validate(hydra.run(name, lambda composed: composed, overrides).return_value)

    with drawing_helpers():
        from gepoc.cli.job import train  # only now, so that a typo does not wait for torch

        train(config, jobs.RUNS)


def compose_run(overrides: Sequence[str], config_dir: Path | None) -> Config:
    """One run's settings. A preset's sweep is refused unless the overrides pick one of its jobs."""
    with short_errors(), engine(config_dir) as hydra:
        typed = as_typed(overrides, sweeping=True)
        composed = hydra.compose_config(CONFIG_NAME, typed, RunMode.MULTIRUN)
        if len(listed := jobs.combinations(hydra, jobs.with_preset(composed))) > 1:
            raise GepocError(
                f"these settings make {len(listed)} runs. Give each setting one value, in a loop "
                "if need be, or race them"
            )
        given = {each.partition("=")[0] for each in typed}
        preset = [each for each in listed[0] if each.partition("=")[0] not in given]
        return load([*preset, *overrides])


def _shows_only(
    hydra: Hydra, name: str, parser: argparse.ArgumentParser, args: argparse.Namespace
) -> bool:
    """Carry out any of Hydra's flags that print, and do not run."""
    if args.resolve and not (args.cfg or args.help):
        raise GepocError("--resolve goes with --cfg")
    if args.help:
        hydra.app_help(name, parser, args)
    elif args.hydra_help:
        hydra.hydra_help(name, parser, args)
    elif args.cfg:
        hydra.show_cfg(name, args.overrides, args.cfg, args.package, args.resolve)
    elif args.info:
        hydra.show_info(args.info, name, args.overrides)
    elif args.shell_completion:
        hydra.shell_completion(name, args.overrides)
    else:
        return False
    return True
