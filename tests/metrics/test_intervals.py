import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from scipy.stats import binomtest
from sklearn import metrics as sk

from benchmarks.intervals import Study, coverage
from gepoc.metrics.bootstrap import measure
from gepoc.metrics.calibration import calibration
from gepoc.metrics.thresholds import OperatingPoint


@pytest.mark.parametrize("hits", [0, 3, 10])
def test_a_proportion_of_patients_gets_clopper_and_pearsons_interval(hits):
    labels, called = np.arange(20) < 10, np.arange(20) < hits
    figure = measure(1 * labels, np.eye(2)[1 * called], np.arange(20), seed=0)["sensitivity"]
    assert (figure.lower, figure.upper) == pytest.approx(
        binomtest(hits, 10).proportion_ci(), abs=0.02
    )


def test_a_model_that_always_says_no_gets_an_interval_of_some_width():
    labels = 1 * (np.arange(50) < 5)
    figure = measure(labels, np.tile([0.9, 0.1], (50, 1)), np.arange(50), 0)["balanced_accuracy"]
    assert figure.lower < figure.value == 0.5 < 0.7 < figure.upper


@pytest.mark.parametrize("study", [Study(5, 45, 1, 0.85), Study(25, 25, 6, 0.93)])
def test_every_interval_covers_with_few_positives_and_few_errors(study):
    for name, share in coverage(study, 150).items():
        assert share >= 0.92, name


def test_calibration_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    logit = rng.normal(-1, 1.5, 20_000)
    positive, people = rng.random(len(logit)) < expit(logit), np.arange(len(logit))
    assert calibration(positive, expit(2 * logit), people).slope.value == pytest.approx(
        0.5, abs=0.02
    )
    too_high = calibration(positive, expit(logit + 1), people)
    assert too_high.intercept.lower < -1 < too_high.intercept.upper < -0.9
    assert "equal" in calibration(positive, np.full(len(logit), 0.3), people).slope.reason
    assert "overlap" in calibration(positive, 0.1 + 0.8 * positive, people).slope.reason


@given(st.integers(0, 2**32), st.sampled_from([0.5, 0.9, 1.0]))
def test_a_threshold_is_the_best_that_meets_its_aim(seed, level):
    rng = np.random.default_rng(seed)
    positive, scores = np.arange(30) < 10, rng.integers(0, 11, 30) / 10
    false, true, _ = sk.roc_curve(positive, scores, drop_intermediate=False)

    def rates(text):
        called = scores >= OperatingPoint.parse(text).fit(positive, scores)
        return called[positive].mean(), 1 - called[~positive].mean()

    sensitivity, specificity = rates(f"Specificity: {level}")
    assert specificity >= level - 1e-9 and sensitivity == true[1 - false >= level - 1e-9].max()
    sensitivity, specificity = rates(f"sensitivity:{level}")
    assert sensitivity >= level and specificity == pytest.approx(1 - false[true >= level].min())
    assert sum(rates("youden")) == pytest.approx((1 + true - false).max())
    assert min(rates("equal")) == pytest.approx(np.minimum(true, 1 - false).max())


def simulated_coverage(studies, patients, by_patient=True):
    """Patients have 1 to 10 slices, whose scores share most of their noise."""
    rng, shift = np.random.default_rng(0), 0.8
    truth = dict.fromkeys(["accuracy", "sensitivity", "specificity"], ndtr(shift))
    truth["auc"] = ndtr(2 * shift / np.sqrt(2))
    hits = dict.fromkeys(truth, 0)
    for study in range(studies):
        owner = np.repeat(np.arange(patients), rng.integers(1, 11, patients))
        labels = owner % 2
        noise = 0.8 * rng.normal(size=patients)[owner] + 0.6 * rng.normal(size=len(owner))
        score = ndtr(shift * (2 * labels - 1) + noise)
        units = owner if by_patient else np.arange(len(owner))
        figures = measure(labels, np.c_[1 - score, score], units, seed=study)
        for name, value in truth.items():
            hits[name] += figures[name].lower <= value <= figures[name].upper
    return {name: count / studies for name, count in hits.items()}


def test_resampling_patients_covers_near_95_percent_where_slices_would_not():
    for name, share in simulated_coverage(400, patients=50).items():
        assert 0.94 <= share <= 0.99, name  # exact intervals err on the safe side
    assert simulated_coverage(60, patients=50, by_patient=False)["auc"] < 0.85
