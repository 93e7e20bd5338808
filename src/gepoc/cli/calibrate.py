"""`gepoc calibrate`: the paper's simulation test, beside its Table 1."""

import argparse

from gepoc.cli.tables import markdown_table, points
from gepoc.stopping import calibration
from gepoc.stopping.calibration import PUBLISHED, PUBLISHED_FOLDS, Trial
from gepoc.stopping.rule import StopRule


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--folds", type=int, default=PUBLISHED_FOLDS, help="3 to 12 (default: 10)")
    parser.add_argument("--all", action="store_true", help="list all 18 series, not only the best")
    args = parser.parse_args(argv)
    folds = StopRule("gepoc", args.folds).folds

    rows = []
    for finished in range(2, folds):
        trials = calibration.try_all_series(folds, finished)
        best = calibration.select(trials)
        for trial in trials if args.all else [best]:
            row = {"N": str(finished)} | _cells(trial)
            if args.all:
                row["Selected"] = "yes" if trial is best else ""
            if folds == PUBLISHED_FOLDS:
                published = _cells(PUBLISHED[finished]).items()
                row |= {f"{name}, paper": cell if trial is best else "" for name, cell in published}
            rows.append(row)
    scores = " ".join(f"{score:g}" for score in calibration.simulated_scores(folds))
    print(f"Simulated scores out of 100: {scores}")
    print("Series are primary/secondary/range; success is in percent, width in points.\n")
    print(markdown_table(rows))
    if folds != PUBLISHED_FOLDS:
        print(f"\nThe paper's Table 1 is for {PUBLISHED_FOLDS} folds only.")


def _cells(trial: Trial) -> dict[str, str]:
    return {
        "Series": str(trial.series),
        "Success": points(trial.success),
        "Width": points(trial.width, 2),
    }
