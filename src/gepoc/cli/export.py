"""`gepoc export RUN`: write the final model as ONNX, or as a bundle."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from gepoc.cli.trust_option import add_trust

log = logging.getLogger(__name__)


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("-o", "--output", type=Path, help="default: RUN/model.onnx")
    kinds.add_argument(
        "--bundle",
        type=Path,
        metavar="FILE",
        help="not ONNX, but one file for predict and evaluate, with nothing of any patient",
    )
    add_trust(parser)
    args = parser.parse_args(argv)

    from gepoc.inference.bundle import write_bundle
    from gepoc.inference.export import export
    from gepoc.inference.run_model import model_of_run
    from gepoc.report.model_card import model_card
    from gepoc.results.ledger import Ledger
    from gepoc.store.run import Run

    model = model_of_run(ledger := Ledger(Run.open(args.run)), args.trust)
    for warning in model.warnings:
        log.warning(warning)
    if args.bundle:
        write_bundle(model, card := model_card(ledger), args.bundle)
        print(f"{card}\nWrote {args.bundle} ({args.bundle.stat().st_size / 1e6:.1f} MB)")
    else:
        export(model, path := args.output or args.run / "model.onnx")
        print(f"Wrote {path}, with its preprocessing in {path.name}.json")
