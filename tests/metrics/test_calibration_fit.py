import numpy as np
import pytest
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
