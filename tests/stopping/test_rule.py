import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gepoc import GepocError, estimate
from gepoc.stopping.counts import FoldCounts
from gepoc.stopping.rule import StopRule

any_fold = st.one_of(st.integers(1, 5), st.integers(1, 10**6)).flatmap(
    lambda total: st.tuples(st.sampled_from([0, total]) | st.integers(0, total), st.just(total))
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["gepoc", "predictive", "none"])
@given(counts=st.lists(any_fold, min_size=1, max_size=12), unseen=st.integers(0, 9))
@example(counts=[(1, 1)] * 9, unseen=1)
@example(counts=[(0, 7)] * 11, unseen=1)
def test_any_possible_counts_give_a_range(method, counts, unseen):
    folds = min(max(len(counts) + unseen, 3), 12)
    result = estimate(*zip(*counts, strict=True), folds, method)
    assert 0 <= result.lower <= result.upper <= 1
    assert result.mean == pytest.approx(np.mean([correct / total for correct, total in counts]))
    if len(counts) == folds:
        assert result.lower == result.mean == result.upper
    if len(counts) in (1, folds) or method == "none":
        assert not result.stop


@pytest.mark.parametrize("method", ["gepoc", "predictive"])
def test_the_width_limit_decides(method):
    counts = [108, 105, 112, 110], [125] * 4
    width = estimate(*counts, 10, method).width
    assert estimate(*counts, 10, method, width + 1e-6).stop
    assert not estimate(*counts, 10, method, width - 1e-6).stop


@pytest.mark.parametrize(
    ("method", "target", "stop", "reason"),
    [
        ("predictive", 0.7, True, "above the target of 70%"),
        ("predictive", 0.95, True, "below the target of 95%"),
        ("predictive", 0.86, False, "over 1"),
        ("gepoc", 0.5, True, "above the target of 50%"),
        ("gepoc", 0.7, False, "over 1"),
        ("none", 0.5, False, "every fold"),
    ],
)
def test_a_target_stops_a_range_on_either_side(method, target, stop, reason):
    result = estimate([108, 105, 112, 110], [125] * 4, 10, method, 0.01, target=target)
    assert result.stop is stop
    assert reason in result.reason


def test_compare_gives_the_other_method_its_default_width():
    counts = [FoldCounts(correct, 125) for correct in (108, 105, 112, 110, 103, 109, 111)]
    rule = StopRule("predictive", 10, max_width=0.001, confidence=0.99)
    both = rule.compare(counts)
    assert both["predictive"] == rule.decide(counts)
    assert both["gepoc"] == StopRule("gepoc", 10).decide(counts)
    assert (both["predictive"].stop, both["gepoc"].stop) == (False, True)
    assert list(StopRule("none", 20).compare(counts)) == ["predictive"]
    assert StopRule("none", 2).compare(counts[:1]) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"correct": [5, 11]}, "fold 2: 11/10 is impossible"),
        ({"correct": [-1, 5]}, "fold 1: -1/10 is impossible"),
        ({"correct": [0, 0], "total": [0, 10]}, "at least 1"),
        ({"correct": [0.8, 0.9]}, "not accuracies"),
        ({"correct": [np.nan, 5]}, "whole numbers"),
        ({"correct": [5, 6, 7]}, "one entry per finished fold"),
        ({"total": 10}, "one entry per finished fold"),
        ({"correct": [], "total": []}, "1 to 10 folds, not of 0"),
        ({"correct": [5] * 4, "total": [10] * 4, "folds": 3}, "1 to 3 folds, not of 4"),
        ({"patients": [[(5, 10)], [(3, 5), (2, 5)]]}, "fold 2: the patients add up to 5/10"),
        ({"patients": [(5, 10), (6, 10)]}, "pair for each patient"),
        ({"folds": 13}, "predictive"),
        ({"folds": 2}, "3 folds or more"),
        ({"folds": 10.5}, "whole number"),
        ({"method": "t"}, "unknown method"),
        ({"max_width": 10}, "0.10 is 10 points"),
        ({"max_width": 0}, "max_width"),
        ({"target": 85}, "0.85 is 85%"),
        ({"confidence": 0.9}, "use the predictive method"),
        ({"confidence": 95, "method": "predictive"}, "0.95 is 95%"),
    ],
)
def test_impossible_input_is_refused(arguments, message):
    with pytest.raises(GepocError, match=message):
        estimate(**{"correct": [5, 6], "total": [10, 10]} | arguments)


def test_an_estimate_imports_nothing_heavy():
    script = (
        "import sys; from gepoc.cli import main; main(['estimate', '8/10', '9/10']);"
        "assert not {'torch', 'hydra', 'pandas', 'sklearn', 'statsmodels'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
