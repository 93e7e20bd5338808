"""One call from Python: it runs as its command would, and leaves the process as it found it."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gepoc.cli import limit_spinning, log_to_console
from gepoc.errors import GepocError

# Calls take turns: at the same time they would share PyTorch's random numbers, and the log.
_ONE_AT_A_TIME = threading.RLock()
VARIABLES = ("GOMP_SPINCOUNT", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def session(with_torch: bool = False) -> Iterator[None]:
    with _ONE_AT_A_TIME, ExitStack() as undo:
        logger = logging.getLogger("gepoc")
        undo.callback(logger.setLevel, logger.level)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        undo.callback(setattr, logger, "handlers", list(logger.handlers))
        undo.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
        log_to_console()
        for name in set(VARIABLES) - os.environ.keys():
            undo.callback(os.environ.pop, name, None)
        limit_spinning()
        if with_torch:
            from gepoc.training.torch_state import own_torch

            undo.enter_context(own_torch())
        try:
            yield
        except OSError as error:
            raise GepocError(str(error)) from error
