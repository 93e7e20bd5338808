"""Real processes, forked from one that has done the imports, which take longer than a tiny run."""

import multiprocessing
import resource
import sys
from multiprocessing import forkserver

import dask

from gepoc.cli import main
from gepoc.report import drawing_helpers

IMPORTED = [
    *("gepoc.cli.job", "gepoc.cli.train", "gepoc.data.cohort.assembly", "gepoc.study.dask_worker"),
    *("distributed", "matplotlib.backends.backend_pdf", "scipy.optimize", "pytest"),
]


def _context():
    multiprocessing.set_forkserver_preload(IMPORTED)
    forkserver.ensure_running()  # before Dask can put its own list in that one's place
    return multiprocessing.get_context("forkserver")


def _run_command(arguments, largest_file):
    drawing_helpers.MOST_HELPERS = 0  # their imports would outlast the run
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.exit(main(arguments))


def spawn(*overrides, largest_file=None):
    """`gepoc train`, at work at once, so that a kill lands in the work."""
    process = _context().Process(target=_run_command, args=(["train", *overrides], largest_file))
    process.start()
    return process


def forked_dask_workers():
    return dask.config.set(
        {"distributed.worker.multiprocessing-method": _context().get_start_method()}
    )
