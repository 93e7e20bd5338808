"""Drawing takes most of a report's time, so the commands share it among processes."""

from contextlib import AbstractContextManager

from gepoc.io.helpers import helpers

# With the command itself, two of a run's six figures each. A helper holds about 150 MB.
MOST_HELPERS = 2
IMPORTS = [
    "gepoc.report.run_report",
    *("matplotlib.backends.backend_pdf", "matplotlib.backends.backend_svg", "fontTools.subset"),
]


def drawing_helpers() -> AbstractContextManager[None]:
    """To be entered before the slow imports."""
    return helpers(MOST_HELPERS, IMPORTS)
