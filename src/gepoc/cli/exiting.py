"""Ends the process without Python's search of all of PyTorch for garbage, which takes a second."""

import atexit
import gc
import os
import sys
from functools import cache

from gepoc.cli.streams import discard_output


@cache
def exit_quickly() -> None:
    atexit.register(_leave_objects_to_the_system)


def _leave_objects_to_the_system() -> None:
    gc.freeze()
    # Triton's compiled part would list its objects as leaks. Python's own messages still get out.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    discard_output(2)
