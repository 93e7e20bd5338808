"""Cross-validate a CT classifier: `python scripts/train.py [overrides]`, as `gepoc train`."""

import sys

from gepoc.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
