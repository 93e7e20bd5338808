import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association

from gepoc.data.cohort import shortcuts


@settings(max_examples=200)
@given(st.integers(0, 10_000), st.integers(2, 5), st.integers(2, 4), st.sampled_from([8, 20, 200]))
def test_a_trait_goes_with_the_label_when_scipy_finds_so(seed, values, classes, most):
    counts = np.random.default_rng(seed).integers(1, most, (values, classes))
    expected = association(counts) >= 0.2 and chi2_contingency(counts, False).pvalue < 0.05
    assert shortcuts._associated(pd.DataFrame(counts)) == expected
