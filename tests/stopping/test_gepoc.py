import warnings
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.rates import confint_poisson

from gepoc import estimate
from gepoc.cli import main
from gepoc.stopping import calibration
from gepoc.stopping.coalitions import ALL_SERIES, Coalitions

A = [108, 105, 112, 110, 103, 109, 111, 106, 107], [125] * 9
B = [31, 47, 22, 40, 36, 27, 45, 30, 39], [48, 61, 39, 55, 50, 44, 58, 47, 52]
RANGES = {
    2: [(0.1671, 0.9978), (0.1232, 0.9886)],
    3: [(0.3962, 0.9939), (0.2181, 0.9561)],
    4: [(0.5556, 0.9850), (0.3369, 0.9254)],
    5: [(0.6458, 0.9682), (0.4273, 0.8932)],
    6: [(0.7118, 0.9539), (0.4751, 0.8523)],
    7: [(0.7573, 0.9421), (0.5367, 0.8355)],
    8: [(0.7814, 0.9282), (0.5606, 0.8078)],
    9: [(0.7822, 0.9440), (0.5838, 0.8142)],
}


@pytest.mark.parametrize("finished", RANGES)
def test_reference_ranges(finished):
    for (correct, total), expected in zip((A, B), RANGES[finished], strict=True):
        result = estimate(correct[:finished], total[:finished])
        assert (result.lower, result.upper) == pytest.approx(expected, abs=1e-4)


def test_stops_at_the_first_range_within_the_default_width():
    assert [estimate(A[0][:n], A[1][:n]).stop for n in range(1, 8)] == [False] * 6 + [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("finished", range(2, 9))
@pytest.mark.parametrize(("first", "rest"), [(50, 50), (0, 0), (49, 50), (1, 0)])
def test_separated_fits_open_the_range(finished, first, rest):
    result = estimate([first] + [rest] * (finished - 1), [50] * finished)
    assert result.lower < 0.5 < result.upper
    assert not result.stop
    if first == rest or finished > 2:
        assert (result.lower, result.upper) == (0, 1)


def primary_interval(family, correct, total):
    accuracy = correct / total
    if family == "binomial":
        return proportion_confint(correct, total, method="beta")
    if family == "normal":
        return stats.t.interval(
            0.95, total - 1, accuracy, np.sqrt(accuracy * (1 - accuracy) / (total - 1))
        )
    exact, wald = (confint_poisson(correct, total, method=name) for name in ("exact-c", "wald"))
    return np.where(correct < 100, exact, wald)


def statsmodels_range(folds, series):
    pools = [pool for size in range(len(folds)) for pool in combinations(folds, size + 1)]
    correct, total = np.array([np.sum(pool, axis=0) for pool in pools]).T
    accuracy = correct / total
    design = np.vander(accuracy, 2 if np.ptp(accuracy) else 1)
    family, least, most = {
        "normal": (sm.families.Gaussian(), None, np.inf),
        "binomial": (sm.families.Binomial(), 0, 1),
        "Poisson": (sm.families.Poisson(), 0, None),
    }[series.secondary]
    values = []
    for limits in primary_interval(series.primary, correct, total):
        with warnings.catch_warnings(action="ignore"):
            fit = sm.GLM(limits.clip(least, most), design, family).fit(
                tol=1e-13, use_t=series.secondary == "normal"
            )
        prediction = fit.get_prediction(design.mean(axis=0, keepdims=True))
        values += [*prediction.predicted_mean, *(prediction.conf_int()[0] if series.wide else [])]
    return np.clip([min(values), max(values)], 0, 1)


unseparated_fold = st.integers(20, 400).flatmap(
    lambda total: st.tuples(st.integers(6, total - 6), st.just(total))
)


@given(st.lists(unseparated_fold, min_size=2, max_size=5))
@example([(40, 50), (40, 50), (80, 100)])
def test_every_series_agrees_with_statsmodels(folds):
    correct, total = np.array([folds], float).transpose(2, 0, 1)
    for series in ALL_SERIES:
        limits = np.ravel(Coalitions(correct, total).range(series))
        assert limits == pytest.approx(statsmodels_range(folds, series), abs=1e-5), series


def test_calibrate_reproduces_table_1(capsys, tables):
    assert main(["calibrate"]) == 0
    output = capsys.readouterr().out
    assert "0 21 31 39 47 53 61 69 79 100" in output
    (rows,) = tables(output)
    assert [row["N"] for row in rows] == list("23456789")
    for row in rows:
        scheduled = str(calibration.scheduled_series(10, int(row["N"])))
        assert row["Series"] == row["Series, paper"] == scheduled
        allowed = 1.0 if row["N"] == "2" else 0.1
        assert float(row["Width"]) == pytest.approx(float(row["Width, paper"]), abs=allowed)


@pytest.mark.parametrize("folds", sorted(set(calibration.CALIBRATED_FOLDS) - {10}))
def test_the_schedule_is_what_calibrate_selects(folds, capsys, tables):
    assert main(["calibrate", "--folds", str(folds), "--all"]) == 0
    (rows,) = tables(capsys.readouterr().out)
    assert len(rows) == 18 * (folds - 2)
    assert [row["Series"] for row in rows if row["Selected"]] == [
        str(calibration.scheduled_series(folds, finished)) for finished in range(2, folds)
    ]


def test_calibrate_refuses_other_folds(capsys):
    assert main(["calibrate", "--folds", "13"]) == 1
    assert "predictive" in capsys.readouterr().err
