"""Drawing takes two thirds of a tiny run's time, so reports get figures only where a test asks."""

from contextlib import contextmanager

import pytest

from gepoc.report import drawing_helpers, page, run_report, study_report


@contextmanager
def _saved_by(save_figure):
    with pytest.MonkeyPatch.context() as patch:
        for report in (run_report, study_report):
            patch.setattr(report, "save_figure", save_figure)
        yield


@contextmanager
def figures_left_out():
    with (
        _saved_by(lambda *_: page.data_uri("image/svg+xml", b"<svg/>")),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(drawing_helpers, "MOST_HELPERS", 0)
        yield


def figures_drawn():
    return _saved_by(page.save_figure)
