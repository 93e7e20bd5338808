"""The option of every command that builds the network that a stored run or a bundle names."""

import argparse


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="store_true",
        help="run whatever code it names as its network, such as your own",
    )
