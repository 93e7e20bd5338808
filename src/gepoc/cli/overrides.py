"""The arguments of the commands that take the same overrides as `train`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gepoc.config.compose import load
from gepoc.config.schema import Config


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, Config]:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
    parser.add_argument("--config-dir", type=Path, help="a folder with your own configs")
    args = parser.parse_intermixed_args(argv)
    return args, load(args.overrides, args.config_dir)
