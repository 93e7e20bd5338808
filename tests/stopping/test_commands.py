import json
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from gepoc import estimate
from gepoc.cli import main

STEADY = [108, 105, 112, 110, 103, 109, 111, 106, 107, 104]
COLLAPSING = [108, 108, 108, 60, 60, 60, 60, 60, 60, 60]


@pytest.fixture
def run(capsys):
    def run_command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run_command


@pytest.fixture
def table(tmp_path):
    def write(text):
        path = tmp_path / "counts.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


def as_table(**runs):
    rows = [f"{name},{i},{n},125" for name, run in runs.items() for i, n in enumerate(run)]
    return "\n".join(["run,fold,correct,total", *rows])


def write_run(folder, correct):
    folds = [
        {"fold": fold, "correct": count, "total": 125, "seconds": 100 * fold, "patients": None}
        for fold, count in enumerate(correct, 1)
    ]
    folder.mkdir(parents=True)
    (folder / "results.json").write_text(json.dumps({"planned_folds": 10, "folds": folds}))
    return folder


def test_estimate_prints_the_mean_both_ranges_and_the_decision(run):
    lines = run("estimate", "108/125", "105/125", "112/125").splitlines()
    assert lines[:2] == [
        "Mean of 3 of 10 folds: 86.67%",
        "G-EPOC range: 39.62% to 99.39% (decides)",
    ]
    assert lines[2].startswith("predictive range: ")
    assert lines[3].startswith("Go on")


def test_estimate_passes_its_options_on(run):
    options = "--folds 20 --method predictive --max-width 0.3 --confidence 0.9 --target 0.8"
    printed = run("estimate", "108/125", *options.split(), "105/125", "112/125", "--json")
    expected = estimate(STEADY[:3], [125] * 3, 20, "predictive", 0.3, confidence=0.9, target=0.8)
    assert vars(expected).items() <= printed.items()
    assert printed["stop"] is True


@pytest.mark.parametrize(
    "text",
    [
        "correct,total\n108,125\n105,125\n",
        "\ufeffMy folds\n\nFold;Total; Correct\r\nfold 1;125;108,0\r\n\r\nfold 2;125;105\r\n",
    ],
)
def test_estimate_reads_a_table(run, table, text):
    assert run("estimate", table(text)) == run("estimate", "108/125", "105/125")


def test_estimate_reads_patients(run, table):
    path = table("fold,Patient ID,correct,total\n1,a,9,9\n2,c,8,8\n01,b,0,7\n2,d,1,6\n")
    printed = run("estimate", path, "--method", "predictive", "--json")
    patients = [[(9, 9), (0, 7)], [(8, 8), (1, 6)]]
    assert printed["lower"] == estimate([9, 9], [16, 14], 10, "predictive", patients=patients).lower


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ("126/125", "126/125 is impossible"),
        ("3/0", "at least 1"),
        ("0.86 0.84", "not CORRECT/TOTAL"),
        ("0.86", "not CORRECT/TOTAL"),
        ("86.4/100", "not a count"),
        ("1/2/3", "not CORRECT/TOTAL"),
        ("results/missing.csv", "no table"),
    ],
)
def test_estimate_refuses_impossible_counts(run, counts, message):
    assert message in run("estimate", *counts.split(), status=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("correct,total\n5,10\n11,10", "row 3: 11/10 is impossible"),
        ("correct,total\n1.000,2.000", "row 2: '1.000' is not a count"),
        ("correct,total\n5,10\n6,10\n11,20", "sum of the others"),
        ("fold,correct,total\n1,5,10\n2,6,10\nTotal,11,20", "row 4: the fold 'Total'"),
        ("fold,correct,total\n1,5,10\n1,6,10", "row 3: fold 1 is there twice"),
        ("fold,correct,total\n1,5,10\n,6,10", "row 3: the fold is empty"),
        ("patient,correct,total\na,5,10", "needs a column named fold"),
        (as_table(a=STEADY, b=STEADY), "holds 2 runs"),
    ],
)
def test_estimate_refuses_doubtful_tables(run, table, text, message):
    assert message in run("estimate", table(text), status=1)


@pytest.mark.parametrize("method", ["gepoc", "predictive"])
def test_replay_does_what_a_live_run_would(run, table, method):
    (report,) = run("replay", table(as_table(a=STEADY, b=COLLAPSING)), "--json")
    used, held, errors = [], [], []
    for correct in (STEADY, COLLAPSING):
        steps = [estimate(correct[:n], [125] * n, method=method) for n in range(1, 11)]
        used.append(next((n for n, step in enumerate(steps, 1) if step.stop), 10))
        end, final = steps[used[-1] - 1], np.mean(correct) / 125
        held.append(end.lower - 1e-9 <= final <= end.upper + 1e-9)
        errors.append(abs(end.mean - final))
    figures = report["methods"][method]
    assert figures["folds_used"] == np.mean(used)
    assert figures["coverage"] == np.mean(held)
    assert figures["mean_error"] == pytest.approx(np.mean(errors))


def test_replay_counts_misses_and_wrong_sides(run, table, tables):
    output = run("replay", table(as_table(a=STEADY, b=COLLAPSING)), "--target", 0.7)
    (_, predictive), by_finished = tables(output)
    assert (predictive["Coverage"], predictive["Wrong side of target"]) == ("50.0", "50.0")
    assert [row["N"] for row in by_finished] == list("23456789")


def test_replay_of_a_sweep_gives_the_papers_tests(run, tmp_path):
    folder = write_run(tmp_path / "sweep" / "a", STEADY)
    (report,) = run("replay", folder.parent, folder, "--paper", "--json")
    assert report["runs"] == 1
    assert report["methods"]["gepoc"]["time_saved"] == pytest.approx(2700 / 5500)

    pairs = [estimate(pair, [125] * 2) for pair in combinations(STEADY, 2)]
    paper = report["paper"]["2"]
    assert paper["subset_success"] == 1
    assert paper["subset_width"] == pytest.approx(np.mean([pair.width for pair in pairs]))
    assert paper["time_saved"] == pytest.approx(5200 / 5500, abs=0.001)

    accuracy = np.array(STEADY) / 125
    lower, upper = stats.t.interval(0.95, 9, accuracy.mean(), stats.sem(accuracy))
    midpoints = [estimate(STEADY[:n], [125] * n).midpoint for n in range(2, 10)]
    successes = [row["midpoint_success"] for row in report["paper"].values()]
    assert successes == [lower <= midpoint <= upper for midpoint in midpoints]
    assert set(successes) == {0, 1}


def test_replay_refuses_incomplete_runs(run, table, tmp_path):
    assert "no results.json" in run("replay", tmp_path, status=1)
    assert "ran 7 of 10 folds" in run("replay", write_run(tmp_path / "a", STEADY[:7]), status=1)
    assert "run b has 7 folds" in run("replay", table(as_table(a=STEADY, b=STEADY[:7])), status=1)
    (tmp_path / "a" / "results.json").write_text("{}")
    assert "planned_folds" in run("replay", tmp_path / "a", status=1)


@pytest.mark.parametrize("cell", ["NA", "#REF!"])
def test_a_patient_cell_that_names_nobody_is_refused(run, table, cell):
    path = table(f"fold,Patient ID,correct,total\n1,a,1,2\n1,{cell},2,2\n")
    assert cell in run("estimate", path, status=1)


@pytest.mark.parametrize("of_items", [False, True])
def test_a_replayed_race_pairs_folds_by_their_numbers(run, table, of_items):
    def rows(name, lead, order):
        for fold in order:
            correct = 10 + 7 * fold % 30 + lead
            if of_items:
                yield from (f"{name},{fold},{n % 2},{n % 2 == (n < correct):d}" for n in range(50))
            else:
                yield f"{name},{fold},{correct},50"

    header = "run,fold,label,probability" if of_items else "run,fold,correct,total"
    printed = []
    for order in (range(10), range(9, -1, -1)):
        path = table("\n".join([header, *rows("a", 4, range(10)), *rows("b", 0, order)]))
        printed.append(run("replay", path, "--race"))
    assert printed[0] == printed[1]


def test_estimate_says_that_its_choice_of_metric_may_change(table, capsys):
    rows = (f"{n % 3},{n % 2},{n % 5 / 4}" for n in range(60))
    path = table("\n".join(["fold,label,probability", *rows]))
    for options in ([], ["--metric", "accuracy"]):
        assert main(["estimate", str(path), *options]) == 0
        assert ("Give --metric" in capsys.readouterr().err) == (not options)
