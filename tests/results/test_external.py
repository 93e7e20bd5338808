"""Labels and scans that differ in kind from those that a run was trained on."""

from pathlib import Path

import pandas as pd
import pytest

import gepoc as package
from tests.support import failure, gepoc, results, table, tiny

# Every other patient has the finding on two of four slices.
FOCAL = [["ill"] * 2 + ["control"] * 2, ["control"] * 4] * 8


def train(data, run, *more):
    shared = [each for each in tiny(data, run) if "positive" not in each]
    gepoc("train", *shared, "data.labels=labels.csv", "data.size=16", *more)
    return Path(run)


def write_table(data, heading, cells):
    """`cells` has the new spelling of each label."""
    labels = pd.read_csv(data / "labels.csv")
    labels.assign(label=labels["label"].map(cells)).rename(columns={"label": heading}).to_csv(
        path := data / f"{heading}-{len(list(data.glob('*.csv')))}.csv", index=False
    )
    return [f"data.root={data}", f"data.labels={path}", f"data.columns.label={heading}"]


@pytest.fixture(scope="module")
def own(tmp_path_factory, write_scans):
    return write_scans(tmp_path_factory.mktemp("own"), FOCAL)


@pytest.fixture
def elsewhere(tmp_path, write_scans):
    return write_scans(tmp_path / "elsewhere", FOCAL[:6], 149, lambda n: {"PatientID": f"q{n}"})


def test_a_one_that_means_the_opposite_is_never_taken_for_the_runs(own, elsewhere, capsys):
    run = train(own, "run", *write_table(own, "label", {"ill": 1, "control": 0}))
    gepoc("evaluate", run, *write_table(elsewhere, "label", {"ill": 1, "control": 0}))
    right = results(run)["external"]["external"]
    assert right["auc"]["value"] > 0.9

    inverted = {"ill": 0, "control": 1}
    by_heading = write_table(elsewhere, "No_Bleed", inverted)
    by_setting = [*write_table(elsewhere, "label", inverted), "data.positive=0"]
    assert "seems to be 0" in failure(capsys, "evaluate", run, *by_heading, "data.rename={2:0}")
    for given in (by_heading, by_setting):
        assert '"data.rename={0:1,1:0}"' in failure(capsys, "evaluate", run, *given)
        gepoc("evaluate", run, *given, "data.positive=1", "data.rename={0:1,1:0}")
        assert results(run)["external"]["external"] == right


def test_a_run_whose_finding_is_zero_takes_a_table_of_its_own_kind(own, elsewhere, capsys):
    inverted = {"ill": 0, "control": 1}
    run = train(own, "run", *write_table(own, "No_Bleed", inverted), "data.positive=0")
    usual = write_table(elsewhere, "label", {"ill": 1, "control": 0})
    assert "positive class is 0" in failure(capsys, "evaluate", run, *usual)
    gepoc("evaluate", run, *write_table(elsewhere, "No_Bleed", inverted))
    assert results(run)["external"]["external"]["auc"]["value"] > 0.9


def test_labels_of_whole_scans_are_flagged_for_a_run_on_findings(own, elsewhere):
    run = train(own, "run")
    Path("scans.csv").write_text(
        "patient,label\n" + "".join(f"q{n},{FOCAL[n][0]}\n" for n in range(6))
    )
    for name in ("labels", "scans"):
        gepoc("evaluate", run, f"data.root={elsewhere}", f"data.labels={name}.csv", "--name", name)
        warnings = " ".join(results(run)["external"][name]["warnings"])
        assert ("whole scans" in warnings) == (name == "scans")


def test_a_patient_who_was_not_drawn_is_not_external(own, capsys):
    run = train(own, "run", "data.pairs=4")
    patients = set(table(run / "patient_predictions.csv")["patient"])
    undrawn = min(patients - set(table(run / "splits.csv")["patient"]))
    Path("one.csv").write_text(f"patient,label\n{undrawn},control\n")
    message = failure(capsys, "evaluate", run, f"data.root={own}", "data.labels=one.csv")
    assert "in the run's own cohort" in message


def test_a_mean_over_far_more_slices_than_the_runs_is_flagged(tmp_path, write_scans, elsewhere):
    run = train(write_scans(tmp_path / "keys", [["ill"], ["control"]] * 8), "run")
    assert results(run)["decision"]["patient_score"] == "mean"
    assert "can hide a finding" in " ".join(package.predict(run, elsewhere).warnings)


def test_a_patient_whose_finding_is_left_out_is_no_control(tmp_path, write_scans):
    others = [["other", "control"], ["other", "ill"]]
    data, rename = write_scans(tmp_path / "data", FOCAL + others), "data.rename={other:null}"
    run = train(data, "run", rename)
    gepoc("report", run)  # from what it stored
    labels = table(run / "patient_predictions.csv").set_index("patient")["label"]
    assert "p16" in set(table(run / "predictions.csv")["patient"]) - set(labels.index)
    assert labels["p17"] == "ill"
    assert results(run)["metrics"]["patient_level"]["cases"] == 17

    assert "which left 17" in (run / "report.html").read_text()

    for name in ("q{}", "ANONYMOUS"):

        def tags(n, name=name):
            uids = {f"{kind}InstanceUID": f"9.{n}" for kind in ("Study", "Series")}
            return uids | {"PatientID": name.format(n)}

        new = write_scans(tmp_path / name[0], FOCAL[:4] + others, 149, tags)
        gepoc("evaluate", run, f"data.root={new}", "data.labels=labels.csv", rename)
        assert results(run)["external"]["external"]["patient_level"]["cases"] == 5
