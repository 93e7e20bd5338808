"""`gepoc restore RUN`: train a pruned run's weights again."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gepoc.cli.trust_option import add_trust
from gepoc.store.lock import exclusive
from gepoc.store.run import Run


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--data-root", type=Path, metavar="DIR", help="if the images have moved")
    parser.add_argument("--weights", metavar="FILE", help="if the starting weights have moved")
    add_trust(parser)
    args = parser.parse_args(argv)
    run = Run.open(args.run)
    if args.data_root:
        run = replace(run, cohort=replace(run.cohort, root=args.data_root.resolve()))
    if args.weights:
        model = run.config.model.model_copy(update={"weights": args.weights})
        run = replace(run, config=run.config.model_copy(update={"model": model}))

    from gepoc.cli.console import Progress
    from gepoc.models.trust import refuse_untrusted
    from gepoc.study.restoring import restore_weights
    from gepoc.training.device import using_gpu

    if not args.trust:
        refuse_untrusted(run.config.model, run.folder)
    with exclusive(run.folder), using_gpu(), Progress() as bar:
        fits = restore_weights(run, bar)
    print(f"Restored the weights of {fits} fit(s)." if fits else "None of its weights is pruned.")
