import os
import subprocess
import sys
from functools import partial

import joblib
import psutil
import pytest

from gepoc.io.helpers import helpers, share_out
from tests.support import is_alive, wait_until


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)


@pytest.mark.parametrize(("most", "processes"), [(0, 1), (1, 2), (9, 3)])
def test_calls_are_shared_among_the_spare_cores_and_answered_in_order(most, processes):
    with helpers(most, []):
        ids = share_out([os.getpid] * 7)
        for count in range(8):
            assert share_out([partial(str, n) for n in range(count)]) == list("01234567"[:count])
        assert share_out([partial(print, "noise", flush=True)] * 3) == [None] * 3
        assert share_out([os.getpid] * 7) == ids
    assert len(set(ids)) == processes
    assert set(filter(psutil.pid_exists, ids)) == set(share_out([os.getpid] * 2)) == {os.getpid()}


def test_the_calls_of_a_killed_helper_are_made_here():
    with helpers(2, []):
        own, killed, other = share_out([os.getpid] * 3)
        psutil.Process(killed).kill()
        for _ in range(2):
            assert share_out([os.getpid] * 3) == [own, own, other]


@pytest.mark.parametrize("texts", ["x23", "1x3"], ids=["here", "in a helper"])
def test_an_error_is_raised_here_and_spoils_no_later_answer(texts):
    with helpers(2, []):
        with pytest.raises(ValueError, match="'x'"):
            share_out([partial(int, text) for text in texts])
        assert share_out([partial(int, text) for text in "456"]) == [4, 5, 6]


def test_a_helper_ends_with_a_killed_command():
    script = """
import os, joblib
from gepoc.io.helpers import helpers, share_out
joblib.cpu_count = lambda: 2
with helpers(1, []):
    print(share_out([os.getpid] * 2)[1], flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as command:
        helper = psutil.Process(int(command.stdout.readline()))
        assert helper.ppid() == command.pid
        command.kill()
    wait_until(lambda: not is_alive(helper))
