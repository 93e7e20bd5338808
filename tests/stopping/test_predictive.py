import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from benchmarks import stopping as benchmark
from gepoc import estimate
from gepoc.results.complete_runs import read_complete_runs
from gepoc.stopping.counts import CountArrays
from gepoc.stopping.replay import Replay
from gepoc.stopping.rule import StopRule


def predict(correct, items, folds=10, **options):
    return estimate(correct, [items] * len(correct), folds, "predictive", **options)


def test_the_limits_solve_the_documented_equations():
    accuracy, items, folds = np.array([88, 75, 98, 90]) / 125, 125, 10
    seen, mean = len(accuracy), accuracy.mean()
    pearson = np.sum((accuracy - mean) ** 2) / (mean * (1 - mean) / items)
    information = 1 - 1 / ((1 - mean) * items * seen / 3)

    def averaged(function):
        def weighted(step):
            # By the correlation within a fold, and by the size of unknown patients.
            return sum(
                share
                * function(dispersion)
                * stats.chi2.pdf(pearson, seen - 1, scale=dispersion) ** information
                for share, dispersion in ((0.6, 1 + (items - 1) * 1e-5**step), (0.4, items**step))
            )

        return integrate.quad(weighted, 0, 1)[0]

    def chance_beyond(final):
        score = abs(final - mean) / np.sqrt(final * (1 - final) / items * (1 / seen - 1 / folds))
        tail = averaged(lambda dispersion: stats.norm.sf(score / np.sqrt(2.5 * dispersion - 1.5)))
        return tail / averaged(lambda _: 1) - 0.025

    result = predict([88, 75, 98, 90], items)
    assert result.lower == pytest.approx(optimize.newton(chance_beyond, 0.6), abs=5e-4)
    assert result.upper == pytest.approx(optimize.newton(chance_beyond, 0.8), abs=5e-4)


@given(st.lists(st.integers(0, 20), min_size=1, max_size=30), st.integers(2, 30))
def test_the_range_holds_the_mean_keeps_to_the_possible_and_mirrors(correct, unseen):
    folds = len(correct) + unseen
    result = predict(correct, 20, folds)
    least = sum(correct) / 20 / folds
    assert least - 1e-9 <= result.lower <= result.mean <= result.upper
    assert result.upper <= least + unseen / folds + 1e-9
    mirrored = predict([20 - count for count in correct], 20, folds)
    assert (result.lower, result.upper) == pytest.approx((1 - mirrored.upper, 1 - mirrored.lower))


def test_ties_leave_the_binomial_noise():
    binomial_width = 2 * 1.96 * np.sqrt(0.8 * 0.2 / 100 * (1 / 5 - 1 / 10))
    independent = [[(1, 1)] * 80 + [(0, 1)] * 20] * 5
    assert (
        binomial_width < predict([80] * 5, 100, patients=independent).width < 1.2 * binomial_width
    )
    assert predict([10] * 3, 10).lower < 0.9


def test_more_confidence_is_wider():
    widths = [predict([80, 85, 78], 100, confidence=level).width for level in (0.8, 0.95, 0.99)]
    assert widths[0] < widths[1] < widths[2]


def test_two_folds_end_a_run_only_when_they_are_its_one_look():
    assert not predict([8000, 8000], 10_000).stop
    assert predict([8000, 8000], 10_000, folds=3).stop


def test_patients_widen_the_range_as_far_as_they_cluster():
    def width(patients):
        return predict([80] * 4, 100, patients=[patients] * 4).width

    independent = width([(1, 1)] * 80 + [(0, 1)] * 20)
    assert width([(8, 10)] * 10) == pytest.approx(independent)
    assert width([(10, 10)] * 8 + [(0, 10)] * 2) > 2.5 * independent
    assert 1.1 * independent < width(None) < 1.5 * independent


@pytest.mark.parametrize(
    ("folds", "accuracy", "items", "noise"),
    [
        (20, 0.85, 30, 0),
        (5, 0.99, 10, 0),
        (10, 0.5, 1000, 0),
        (10, 0.95, 30, 3),
        (10, 0.7, 100, 2),
        (20, 0.6, 1, 0),
    ],
)
def test_coverage_at_the_stop_in_simulations(folds, accuracy, items, noise):
    runs = benchmark.simulate(600, folds, accuracy, items, benchmark.NOISES[noise])
    rule = StopRule("predictive", folds)
    stops = benchmark.at_widths(Replay.of(runs, rule), rule)
    stops += benchmark.at_targets(runs, rule, (accuracy,))
    assert min(stop.coverage for stop in stops) >= 0.95
    assert stops[2].stopped_early > 0.9


@pytest.mark.parametrize(
    ("folds", "accuracy", "items", "noise"),
    [(20, 0.5, 100, 3), (20, 0.95, 30, 3), (10, 0.85, 10, 2), (10, 0.95, 1000, 4)],
)
def test_counts_alone_cover_where_items_cluster(folds, accuracy, items, noise):
    runs = benchmark.simulate(3000, folds, accuracy, items, benchmark.NOISES[noise])
    rule = StopRule("predictive", folds)
    stops = benchmark.at_widths(Replay.of(benchmark.without_patients(runs), rule), rule)
    assert min(stop.coverage for stop in stops) >= 0.94


def test_coverage_folds_and_width_on_real_runs(real_data):
    rule, used, widths, gepoc_widths = StopRule("predictive", 10), [], [], []
    sources = read_complete_runs(sorted((real_data / "fold_results").glob("*.csv")))
    for source in sources:
        runs = CountArrays.of(source.folds)
        replay = Replay.of(runs, rule)
        assert min(stop.coverage for stop in benchmark.at_widths(replay, rule)) >= 0.95, source.name
        if benchmark.OWN_FILE not in source.name:
            used.extend(replay.folds_used(rule))
            widths.extend((replay.upper - replay.lower)[:, 4])
            lower, upper = StopRule("gepoc", 10).ranges(runs.first(5))
            gepoc_widths.extend(upper - lower)
    assert len(used) == 4163
    assert np.mean(used) <= 5.6
    assert np.median(widths) <= np.median(gepoc_widths) / 4


def test_e_fold_waits_for_two_steady_folds_in_a_row():
    correct = np.array([[70, 80, 75, 75, 75, 75], [70, 80, 75, 99, 81, 81]], float)
    none = np.zeros((2, 6, 0))
    runs = CountArrays(correct, np.full((2, 6), 100.0), none, none)
    assert benchmark.e_fold_stops(runs).tolist() == [4, 6]
