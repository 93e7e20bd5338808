"""`gepoc train`: one job, or a sweep under any Hydra launcher."""

import argparse
import os
import sys
import uuid
from collections.abc import Sequence
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gepoc.cli import sweep
from gepoc.config.compose import CONFIG_NAME, CONFIG_PACKAGE, as_typed, short_errors, validate


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    launch = uuid.uuid4().hex
    single: list[DictConfig] = []

    @hydra.main(f"pkg://{CONFIG_PACKAGE}", CONFIG_NAME, version_base="1.3")
    def entry(composed: DictConfig) -> None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            sweep.run_job(composed, launch)
        else:
            single.append(composed)

    # Hydra refuses a flag in the midst of the overrides.
    argv = sorted(argv, key=lambda argument: argument not in ("-m", "--multirun"))
    # Hydra reads sys.argv, and prints errors itself unless asked for them in full.
    with (
        patch.object(sys, "argv", [parser.prog, *as_typed(argv)]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        short_errors(),
    ):
        entry()
        # Outside Hydra's job, which would add lines of its own to an error.
        configs = list(map(validate, single))
    for config in configs:
        from gepoc.cli.job import train  # only now, so that a typo does not wait for torch

        train(config, sweep.RUNS)
    sweep.finish(launch)
