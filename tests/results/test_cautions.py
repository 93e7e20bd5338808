import pytest

from gepoc.metrics.figures import Figure
from gepoc.results.cautions import cautions
from gepoc.results.compute import compute_results
from gepoc.results.decider import Decider
from gepoc.results.ledger import Ledger
from gepoc.store.run import Run


@pytest.mark.parametrize(
    ("lower", "reason"), [(0.49, "95% interval"), (0.54, "on shuffled labels"), (0.57, None)]
)
def test_a_narrow_win_over_chance_is_not_taken_for_one(reference_run, lower, reason):
    ledger = Ledger(Run.open(reference_run))
    own = {"accuracy": Figure(value=0.7, lower=lower, upper=0.8), "patient_level": None}
    figures = compute_results(ledger).metrics.model_copy(update=own)
    said = [each for each in cautions(ledger, Decider(ledger), figures) if "chance" in each]
    assert [reason in each for each in said] == [True] * bool(reason)
