"""The `gepoc` command: picks a subcommand and turns expected failures into short messages."""

import argparse
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gepoc.cli.exiting import exit_quickly
from gepoc.cli.streams import outliving_readers
from gepoc.errors import GepocError
from gepoc.store.layout import ONLY_IN_LOG_OF

# Each is a module in `gepoc.cli` with `main(parser, argv)`, imported only when asked for.
COMMANDS = {
    "train": "cross-validate a classifier; takes Hydra overrides, and -m for a sweep",
    "race": "find the best of several models or settings, dropping the losers early",
    "compare": "rank runs that share a split, and test their differences",
    "inspect": "check a cohort and show what the model will see, without training",
    "convert": "write a cohort as 16-bit PNGs with a label table",
    "status": "list the runs in a folder",
    "prune": "remove the weights of runs or trim the cache, and keep every result",
    "restore": "train a pruned run's weights again",
    "report": "rebuild report.html for a run or a sweep",
    "evaluate": "test a run's or a bundle's model on an external set",
    "predict": "score unlabelled slices or series with a run's or a bundle's model",
    "export": "write a run's final model as ONNX, or as a bundle to hand over",
    "doctor": "check that the GPU computes what the CPU does, and how fast",
    "estimate": "say whether the remaining folds can be skipped, from counts",
    "replay": "replay complete cross-validations under each stopping method, or as races",
    "calibrate": "repeat the paper's selection of G-EPOC's series",
}


@outliving_readers()
def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="gepoc",
        description="Cross-validate CT classifiers, and skip the folds that are not needed.",
        epilog="Run `gepoc COMMAND --help` for a command's options.",
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary, description=summary)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    command = parser.parse_args(arguments[:1]).command

    limit_spinning()
    gc.set_threshold(50_000)  # or importing PyTorch is searched for garbage hundreds of times
    exit_quickly()
    log_to_console()
    try:
        module = import_module(f"gepoc.cli.{command}")
        module.main(subparsers.choices[command], arguments[1:])
    except (GepocError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        return 130
    return 0


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # only now: it would slow every other start

        print(f"gepoc {version('gepoc')}")
        parser.exit()


def limit_spinning() -> None:
    """PyTorch's threads spin while they wait. With OpenMP's default, one busy core elsewhere on the
    machine can slow training many times over. This counts only before PyTorch is imported."""
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if hasattr(record, ONLY_IN_LOG_OF):
            return
        prefix = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        # Through tqdm, so that a line does not tear a progress bar.
        tqdm.write(prefix + self.format(record), file=sys.stderr if prefix else sys.stdout)
        sys.stdout.flush()


def log_to_console() -> None:
    logging.raiseExceptions = False  # a full disk gets one message, not one for each log line
    logger = logging.getLogger("gepoc")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console())
