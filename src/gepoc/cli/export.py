"""`gepoc export RUN`: write the final model as ONNX."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("-o", "--output", type=Path, help="default: RUN/model.onnx")
    args = parser.parse_args(argv)

    from gepoc.inference.export import export
    from gepoc.store.run import Run

    path = args.output or args.run / "model.onnx"
    export(Run.open(args.run), path)
    print(f"Wrote {path}, with its preprocessing in {path.name}.json")
