import json
import re
import shutil
import weakref
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.optim.optimizer import register_optimizer_step_post_hook

from gepoc.cli import main
from gepoc.cli.race import compose_race
from gepoc.cli.train import compose_run
from gepoc.study import executors
from tests.figures import figures_drawn
from tests.forks import forked_dask_workers
from tests.study.test_watching import check_curves, check_epoch_lines
from tests.support import failure, fold_stamps, gepoc, outcome, results, table, tiny

RATES = "train.learning_rate=1e-9,3e-4,1e-2"


def command(phantoms, folder, *more):
    shared = [each for each in tiny(phantoms, folder) if "learning_rate" not in each]
    return ["race", *shared, "cv.holdout=0.2", "metric=auc", "train.epochs=2", *more]


def runs(folder):
    """By learning rate."""
    stored = {path.parent: json.loads(path.read_text()) for path in folder.glob("*/run.json")}
    return {each["config"]["train"]["learning_rate"]: run for run, each in stored.items()}


def summary(folder):
    return table(folder / "sweep.csv").drop(columns="run").to_dict("records")


@pytest.fixture(scope="module")
def finished(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("race") / "race"
    with figures_drawn():
        gepoc(*command(phantoms, folder, RATES, "tracker=tensorboard"))
    return folder


@pytest.fixture
def raced(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "race")


def winner_and_losers(folder):
    winner, *losers = (folder / name for name in table(folder / "sweep.csv")["run"] if name)
    return winner, losers


def test_each_candidates_log_and_tracker_have_its_own_epochs(finished):
    for run in runs(finished).values():
        check_epoch_lines(run)
        check_curves(run)


def test_losers_are_dropped_and_only_the_winner_meets_the_holdout(phantoms, raced, capsys):
    rows, (winner, losers) = summary(raced), winner_and_losers(raced)
    assert rows[0]["state"] == "winner, complete" and rows[0]["folds_done"] == 4
    assert [row["state"] for row in rows[1:]] == [
        f"out after fold {row['folds_done']}" for row in rows[1:]
    ]
    assert rows[-1]["folds_done"] < 4
    assert results(winner)["test"] and "won a race of 3" in " ".join(results(winner)["cautions"])
    for loser in losers:
        assert results(loser)["test"] is None and not (loser / "test_predictions.csv").exists()

    page = (raced / "report.html").read_text()
    assert f"{rows[0]['settings']} wins the race of 3. Corrected" in page
    assert "On the held-out slices" in page and str(raced.parent) not in page
    assert {path.stem for path in raced.glob("figures/*.pdf")} == {"dropouts", "differences-1"}
    with figures_drawn():
        gepoc("report", raced)
    assert (raced / "report.html").read_text() == page

    # A dropped candidate is an ordinary run.
    rate = next(rate for rate, run in runs(raced).items() if run == losers[-1])
    before = fold_stamps(losers[-1])
    for folder in (losers[-1], raced.parent / "alone"):
        gepoc("train", *command(phantoms, folder, f"train.learning_rate={rate}")[1:])
    assert before.items() < fold_stamps(losers[-1]).items()
    assert outcome(losers[-1]) == outcome(raced.parent / "alone")
    gepoc("report", raced)
    assert "The held-out figures of 2 candidates are open" in capsys.readouterr().out


def test_the_winners_card_has_the_corrected_and_the_held_out_figure(raced, capsys):
    page, (winner, _) = (raced / "report.html").read_text(), winner_and_losers(raced)
    pattern = r"its AUC by slice is ([\d.]+) \(95% interval ([\d.]+)-([\d.]+)"
    corrected, lower, upper = re.search(pattern, page).groups()
    gepoc("export", winner, "--bundle", "model.gepoc")
    card = capsys.readouterr().out
    assert f"Corrected, it is about {corrected} by slice (95% interval {lower} to {upper})" in card
    held_out = results(winner)["test"]
    by_slice, by_patient = (each["auc"]["value"] for each in (held_out, held_out["patient_level"]))
    assert re.search(f"Held out: AUC {by_patient:.3f} .* by patient and {by_slice:.3f}", card)
    assert "Go by the figures by patient" in card


def test_the_figure_to_publish_is_at_the_threshold_of_the_winners_report(phantoms, raced):
    threshold = ["metric=accuracy", "report.threshold=0.999"]
    gepoc(*command(phantoms, raced, RATES, *threshold))
    winner, _ = winner_and_losers(raced)
    own, optimism = results(winner), json.loads((winner / "chosen.json").read_text())["optimism"]
    reported = own["metrics"]["accuracy"]["value"]
    assert reported < own["estimate"]["mean"] - 0.1
    corrected = f"{reported - optimism:.1%}"
    assert f"Corrected, it is about {corrected}" in " ".join(own["cautions"])
    page = (raced / "report.html").read_text()
    assert f"accuracy by slice is {corrected}" in page and "report.threshold=0.999" in page
    assert f"held-out slices, its accuracy is {own['test']['accuracy']['value']:.1%}" in page


def test_a_former_winner_says_that_it_has_lost(phantoms, tmp_path):
    gepoc(*command(phantoms, tmp_path, "train.learning_rate=1e-9,2e-9"))
    first, _ = winner_and_losers(tmp_path)
    page = (first / "report.html").read_text()
    assert "Publish that" in page and "were chosen among 2 by their AUC" in page
    gepoc(*command(phantoms, tmp_path, f"{RATES},2e-9"))
    assert winner_and_losers(tmp_path)[0] != first
    page = (first / "report.html").read_text()
    assert "has since lost" in page and "Publish that" not in page


def test_a_second_race_among_fewer_keeps_the_correction_of_the_first(phantoms, raced, capsys):
    winner, _ = winner_and_losers(raced)
    rate = next(rate for rate, run in runs(raced).items() if run == winner)
    gepoc(*command(phantoms, raced, f"train.learning_rate=1e-9,{rate}"))
    assert "does not count 1 other run" in capsys.readouterr().out
    assert "won a race of 3" in " ".join(results(winner)["cautions"])


def test_a_race_takes_new_candidates_and_outlives_those_that_fail(phantoms, raced, capsys):
    before, rows = {run: fold_stamps(run) for run in runs(raced).values()}, summary(raced)
    gepoc(*command(phantoms, raced, f"{RATES},1e30", "data.size=32,8", "model.widths=[4,8]"))
    printed = capsys.readouterr()
    for run, stamps in before.items():
        assert stamps.items() <= fold_stamps(run).items()
    assert "not finite" in printed.err
    assert re.search(r"After fold 1 +Folds +AUC +Points behind +State", printed.out)
    states = [row["state"] for row in summary(raced)]
    assert (len(states), states.count("failed"), len(rows)) == (8, 2, 3)


def out_of_memory(times):
    """In steps of the best candidate, which comes last."""
    errors = [torch.OutOfMemoryError() for _ in range(times)]

    def fail(optimiser, *_):
        if errors and optimiser.defaults["lr"] == 1e-2:
            raise errors.pop()

    return register_optimizer_step_post_hook(fail)


def test_a_candidate_that_lacks_memory_tries_again_without_its_rivals(phantoms, finished, tmp_path):
    with out_of_memory(times=1):
        gepoc(*command(phantoms, tmp_path / "again", RATES))
    for rate, run in runs(tmp_path / "again").items():
        assert outcome(run) == outcome(runs(finished)[rate])


def test_a_lasting_lack_of_memory_ends_the_race_and_decides_nothing(
    phantoms, finished, tmp_path, capsys
):
    race = command(phantoms, folder := tmp_path / "again", RATES)
    with out_of_memory(times=2):
        message = failure(capsys, *race)
    assert f"{runs(folder)[1e-2]} ran out of memory" in message
    gepoc(*race)
    for rate, run in runs(folder).items():
        assert outcome(run) == outcome(runs(finished)[rate])


def test_the_races_folder_is_no_run_and_status_tells_who_is_out(raced, capsys):
    assert f"`gepoc status {raced}` lists" in failure(capsys, "restore", raced)
    gepoc("status", raced)
    lines, (winner, losers) = capsys.readouterr().out.splitlines(), winner_and_losers(raced)
    states = {Path(line.split()[0]).name: line.rpartition("  ")[2] for line in lines[1:]}
    assert states == {winner.name: "complete", **{run.name: "out of its race" for run in losers}}


def test_a_presets_sweep_makes_candidates_unless_it_is_overridden(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {train.epochs: '1,2', data.pairs: '8,12'}}}"
    )
    _, entries = compose_race(["experiment=mine", "data.pairs=10"], tmp_path)
    assert [(each.train.epochs, each.data.pairs) for _, each, _ in entries] == [(1, 10), (2, 10)]


def test_a_presets_sweep_of_one_value_applies_to_a_single_run(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {train.epochs: '1,2', data.pairs: '8'}}}"
    )
    config = compose_run(["experiment=mine", "train.epochs=5"], tmp_path)
    assert (config.train.epochs, config.data.pairs) == (5, 8)


def test_a_candidate_that_cannot_start_is_listed(phantoms, tmp_path):
    gepoc(*command(phantoms, tmp_path, "model.freeze=none,no_such_layer"))
    assert [row["state"] for row in summary(tmp_path)] == ["winner, complete", "failed"]


@pytest.mark.parametrize("way", ["dask", "short of memory", "interrupted"])
def test_the_answer_is_the_same_however_it_is_reached(
    phantoms, finished, tmp_path, monkeypatch, way
):
    more = ["executor=dask"] if way == "dask" else []
    if way == "short of memory":
        dwindling = (2**n for n in range(400, 0, -2))
        monkeypatch.setattr(executors, "free_memory", lambda _: next(dwindling))
    if way == "interrupted":
        complete, calls = executors.LocalExecutor.complete, iter(range(100))

        def interrupting(self, jobs):
            if next(calls) == 4:
                raise KeyboardInterrupt
            complete(self, jobs)

        monkeypatch.setattr(executors.LocalExecutor, "complete", interrupting)
        assert main(command(phantoms, tmp_path, RATES)) == 130
        with figures_drawn():
            gepoc("report", tmp_path)
        assert "still in the race" in (tmp_path / "report.html").read_text()
    with forked_dask_workers() if way == "dask" else nullcontext():
        gepoc(*command(phantoms, tmp_path, RATES, *more))
    assert summary(tmp_path) == summary(finished)
    for rate, run in runs(tmp_path).items():
        assert outcome(run) == outcome(runs(finished)[rate])


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["seed=0,1"], "differ in cv.seed"),
        (["data.pairs=12,20"], "differ in data.pairs"),
        (["experiment=gepoc_paper", "train.weight_decay=0,0.1"], "data.pairs (124, 250, 374,"),
        (["data.positive=control,appendicitis"], "images, labels or patients"),
        (["race.margin=0.01,0.02"], "one value of race.margin"),
        (["compute.checkpoint_seconds=1,2"], "train alike"),
        (["train.weight_decay=interval(0,1)"], "listed"),
        ([], "values with commas"),
    ],
)
def test_what_is_no_race_is_refused(phantoms, tmp_path, capsys, overrides, cause):
    assert cause in failure(capsys, *command(phantoms, tmp_path, *overrides))
    assert not list(tmp_path.glob("*/folds"))


@pytest.fixture(scope="module")
def swept(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "sweep"
    more = ["train.learning_rate=1e-9,1e-2", "cv.seed=0", "seed=0,1"]
    gepoc("train", "-m", *command(phantoms, folder, *more)[1:])
    with figures_drawn():
        gepoc("report", folder)
    return folder


def test_a_sweep_ranks_its_models_and_keeps_the_holdout_back(swept, tmp_path, capsys):
    sweep = shutil.copytree(swept, tmp_path / "sweep")
    page = (sweep / "report.html").read_text()
    assert re.search(r"<h1>train.learning_rate=[\d.e-]+ ranks first of 2", page)
    assert "--holdout" in page and "Every run: Training started from random weights" in page
    assert {path.stem for path in sweep.glob("figures/*.pdf")} == {"differences-1"}
    assert not list(sweep.glob("*/test_predictions.csv"))

    chosen = sweep / table(sweep / "sweep.csv")["run"][0]
    gepoc("evaluate", chosen, "--holdout")
    assert "Held-out test" in capsys.readouterr().out
    assert list(sweep.glob("*/test_predictions.csv")) == [chosen / "test_predictions.csv"]


def test_compare_takes_seeds_as_one_and_refuses_other_splits(swept, reference_run, raced, capsys):
    gepoc("compare", swept, "--json")
    best, other = json.loads(capsys.readouterr().out)["ranks"]
    for rank in (best, other):
        tested = [table(Path(run, "predictions.csv")) for run in rank["runs"]]
        first, second = (
            roc_auc_score(t["label"] == "appendicitis", t["probability_appendicitis"])
            for t in tested
        )
        assert rank["value"] == pytest.approx((first + second) / 2)
        assert rank["sd"] == pytest.approx(abs(first - second) / 2**0.5)
    assert other["difference"]["value"] == pytest.approx(other["value"] - best["value"])

    gepoc("compare", raced)
    printed = capsys.readouterr()
    assert "as fixed" in " ".join(printed.out.split()) and "folds count" in printed.err
    assert "cv.seed" in failure(capsys, "compare", swept, reference_run, "--metric", "auc")
    gepoc("replay", swept, "--race", "--json")
    (report,) = json.loads(capsys.readouterr().out)
    assert report["metric"] == "auc" and len(report["races"]) == 1


def test_a_sweeps_class_counts_are_the_true_ones(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    for patient in sorted(data.glob("appendicitis/*"))[:6]:
        shutil.rmtree(patient)
    gepoc("train", "-m", *tiny(data, tmp_path / "out"), "train.epochs=1", "data.pairs=null,8")
    assert sorted(table(tmp_path / "out" / "sweep.csv")["slices_per_class"]) == ["24 + 12", "8"]


def test_only_the_candidate_that_trains_holds_an_optimiser(phantoms, tmp_path):
    optimisers, alive = weakref.WeakSet(), []

    def note(optimiser, *_):
        optimisers.add(optimiser)
        alive.append(len(optimisers))

    with register_optimizer_step_post_hook(note):
        gepoc(*command(phantoms, tmp_path, RATES))
    assert set(alive) == {1}
