"""`gepoc race`: find the best of several models or settings in a fraction of their folds."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hydra.types import RunMode

from gepoc.cli import jobs
from gepoc.config.as_typed import as_typed
from gepoc.config.base import differing, flatten
from gepoc.config.compose import CONFIG_NAME, engine, short_errors
from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.report.drawing_helpers import drawing_helpers

# A race has one of each.
SHARED = {"metric", "race", "device", "executor"}
TRAINED = {"data", "model", "train", "seed"}


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="as for train; commas make the candidates, as in train.learning_rate=1e-4,1e-3",
    )
    parser.add_argument("--config-dir", type=Path, help="a folder with your own configs")
    args = parser.parse_intermixed_args(argv)
    folder, entries = compose_race(args.overrides, args.config_dir)

    with drawing_helpers():
        from gepoc.cli.racing import race  # only now, so that a typo does not wait for torch

        race(folder, entries)


def compose_race(
    overrides: Sequence[str], config_dir: Path | None
) -> tuple[Path, list[jobs.Entry]]:
    """The race's folder and its candidates."""
    with short_errors(), engine(config_dir) as hydra:
        overrides = as_typed(overrides, sweeping=True)
        composed = hydra.compose_config(CONFIG_NAME, overrides, RunMode.MULTIRUN)
        folder = jobs.study_folder(composed, "race")
        entries = [
            (own, *jobs.compose_job(hydra, CONFIG_NAME, own))
            for own in jobs.combinations(hydra, jobs.with_preset(composed))
        ]
    jobs.refuse_a_single_run(folder)
    _check([config for _, config, _ in entries])
    return folder, entries


def _check(configs: Sequence[Config]) -> None:
    from gepoc.results.comparison import check_split_settings

    if len(configs) < 2:
        raise GepocError("a race needs candidates: give values with commas, as model=alexnet,timm")
    if len(sizes := dict.fromkeys(each.data.pairs for each in configs)) > 1:
        raise GepocError(
            f"the candidates differ in data.pairs ({', '.join(map(str, sizes))}), by your "
            "overrides or a preset's sweep. A race is on one cohort: give data.pairs one value, "
            "or null for all of it"
        )
    check_split_settings(configs)
    if keys := differing([flatten(each.model_dump(include=SHARED)) for each in configs])[0]:
        raise GepocError(f"a race has one value of {', '.join(keys)}")
    if len({digest(each.model_dump(mode="json", include=TRAINED)) for each in configs}) < len(
        configs
    ):
        raise GepocError(
            "two candidates would train alike. Vary the model, its data or its training"
        )
