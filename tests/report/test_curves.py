import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from gepoc.metrics.figures import Figure
from gepoc.report import curves
from gepoc.results.predictions import LabelledPredictions


@given(st.integers(4, 300), st.sampled_from([1, 2, 12]))
def test_the_curves_are_scikit_learns_with_ties_or_without(count, digits):
    rng, rows = np.random.default_rng(count), np.arange(count)
    labels = rows % 2
    scores = (0.3 * labels + 0.7 * rng.random(count)).round(digits)
    tested = LabelledPredictions(labels, np.c_[1 - scores, scores], labels, rows, rows, rows)
    own = {"": curves.Curve(tested, 1, {"auc": Figure(reason="not needed")})}

    drawn = curves.roc(own, with_band=False).axes[0].lines[1].get_data()
    np.testing.assert_allclose(drawn, roc_curve(labels, scores, drop_intermediate=False)[:2])

    bins = np.clip(count // 20, 3, 10)
    expected = calibration_curve(labels, scores, n_bins=bins, strategy="quantile")[::-1]
    np.testing.assert_allclose(curves.calibration(own).axes[0].lines[1].get_data(), expected)
