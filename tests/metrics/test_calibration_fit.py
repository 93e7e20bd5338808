import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from gepoc.metrics.calibration import calibration


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shift", [-8, 4])
def test_the_intercept_of_an_oversure_model_brings_its_mean_to_the_prevalence(seed, shift):
    random = np.random.default_rng(seed)
    positive = np.arange(60) < 6
    logit = (15 * (random.normal(size=60) + positive - 0.5) + shift).clip(-13, 13)
    found = calibration(positive, special.expit(logit), np.arange(60)).intercept
    assert special.expit(logit + found.value).mean() == pytest.approx(0.1)
    assert found.lower < found.value < found.upper


@given(st.integers(0, 1000), st.sampled_from([-1, 0.01, 1, 3]))
def test_the_slope_and_the_intercept_are_statsmodels(seed, stretch):
    random = np.random.default_rng(seed)
    logit = random.normal(-1, 1, 300).clip(-4, 4)
    positive = random.random(300) < special.expit(logit)
    said = stretch * logit
    found = calibration(positive, special.expit(said), np.arange(300) // 3)

    def fitted(design, offset=None):
        return sm.GLM(1.0 * positive, design, sm.families.Binomial(), offset).fit().params[-1]

    assert found.slope.value == pytest.approx(fitted(sm.add_constant(said)))
    assert found.intercept.value == pytest.approx(fitted(np.ones(300), said))
