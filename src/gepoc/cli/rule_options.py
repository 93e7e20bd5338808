"""The options of the stop rule, which `gepoc estimate` and `gepoc replay` share."""

import argparse

from gepoc.metrics.registry import AUTO, PRIMARY
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.registry import METHODS


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{method.default_width} for {name}" for name, method in METHODS.items())
    parser.add_argument(
        "--metric",
        choices=[AUTO, *PRIMARY],
        type=str.lower,
        default=AUTO,
        help="all but accuracy need each item's prediction (default: a run's own; accuracy for "
        "counts and balanced classes, else balanced_accuracy)",
    )
    parser.add_argument(
        "--max-width", type=float, help=f"stop at a range this narrow (default: {defaults})"
    )
    parser.add_argument(
        "--confidence",
        type=float,
        default=CONFIDENCE,
        help="of the predictive range (default: %(default)s)",
    )
    parser.add_argument(
        "--target", type=float, help="also stop once the range is wholly above or below this"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, on the scale of 0 to 1")
