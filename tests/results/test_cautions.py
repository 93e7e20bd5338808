import pytest

from gepoc.metrics.figures import Figure
from gepoc.results.cautions import cautions
from gepoc.results.compute import compute_results
from gepoc.results.decider import Decider
from gepoc.results.ledger import Ledger
from gepoc.store.run import Run
from tests.support import gepoc, results, table, tiny


@pytest.mark.parametrize(
    ("lower", "reason"), [(0.49, "95% interval"), (0.54, "on shuffled labels"), (0.57, None)]
)
def test_a_narrow_win_over_chance_is_not_taken_for_one(reference_run, lower, reason):
    ledger = Ledger(Run.open(reference_run))
    own = {"accuracy": Figure(value=0.7, lower=lower, upper=0.8), "patient_level": None}
    figures = compute_results(ledger).metrics.model_copy(update=own)
    said = [each for each in cautions(ledger, Decider(ledger), figures) if "chance" in each]
    assert [reason in each for each in said] == [True] * bool(reason)


def test_sites_of_unequal_prevalence_are_said_to_lower_the_pooled_auc(tmp_path, write_scans):
    ill = [n // 2 < (1, 3, 7, 9)[site] for n in range(20) for site in range(4)]
    data = write_scans(tmp_path / "data", [[("control", "appendicitis")[i]] for i in ill], 12)
    rows = table(data / "labels.csv").assign(site=[f"s{n % 4}" for n in range(80)])
    rows.to_csv(data / "labels.csv", index=False)
    gepoc("train", *tiny(data, tmp_path / "run"), "data.labels=labels.csv", "cv.group_by=site")
    assert "parts differ in prevalence" in " ".join(results(tmp_path / "run")["cautions"])
