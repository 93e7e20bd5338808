import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import racing as benchmark
from gepoc import GepocError, survivors
from gepoc.metrics.metric import Cases
from gepoc.metrics.paired import Scoring, against_best, difference, optimism
from gepoc.metrics.registry import METRICS
from gepoc.stopping.items import pooled_cases
from gepoc.stopping.racing import fold_scores
from tests.support import gepoc

AUC = METRICS["auc"]


def test_the_hopeless_go_and_the_close_stay():
    scores = {"a": [0.90, 0.80, 0.85], "b": [0.86, 0.83, 0.84], "c": [0.70, 0.61, 0.66]}
    assert survivors(scores) == ["a", "b"]
    assert survivors(scores, margin=0.2) == survivors(scores, folds=3) == ["a"]
    assert survivors(scores | {"dropped": [0.99], "diverged": [0.9, 0.9, np.nan]}) == ["a", "b"]
    assert survivors({"a": [], "b": []}) == survivors({"a": [0.9], "b": [0.1]}) == ["a", "b"]


def test_a_wild_candidate_shields_nobody():
    field = {n: 0.9 - 0.03 * n + np.array([0.002, -0.002]) * (-1) ** n * n for n in range(6)}
    assert survivors(field | {"wild": [0.1, 0.8]}) in ([0], [0, "wild"])


def test_ties_on_small_folds_are_no_evidence_until_there_are_many():
    assert survivors({"a": [1, 1], "b": [1, 1], "c": [1, 1]}) == ["a", "b", "c"]
    assert survivors({"a": [1, 0.9], "b": [1, 0.9], "c": [0.9, 0.8]}) == ["a", "b", "c"]
    assert survivors({"a": [1, 0.9] * 3, "b": [1, 0.9] * 3}) == ["a"]


@given(st.integers(0, 2**32), st.integers(2, 9), st.integers(1, 10))
def test_the_leader_survives_whatever_the_order_and_the_folds_difficulty(seed, count, finished):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0.7, 0.05, (count, 1)) + rng.normal(0, 0.03, (count, finished))
    going = survivors(dict(enumerate(scores)))
    assert scores.mean(axis=1).argmax() in going
    shifted = list(enumerate(scores + rng.normal(0, 0.1, finished)))
    assert sorted(survivors(dict(reversed(shifted)))) == going


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({},), "one or more"),
        (({"a": 0.9},), "list of numbers"),
        (({"a": [0.9] * 11},), "up to 10"),
        (({"a": [np.nan]},), "not finite"),
        (({"a": [0.9]}, 10, -1), "margin"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(GepocError, match=cause):
        survivors(*arguments)


def test_replay_races_the_runs_of_each_group(tmp_path, capsys):
    rows = [
        f"{task}|{model},{fold},{base + fold + noise * (-1) ** fold},100"
        for task in "xy"
        for model, base, noise in (("good", 80, 1), ("fair", 70, 0), ("poor", 50, -1))
        for fold in range(10)
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["run,fold,correct,total", *rows]))
    gepoc("replay", tmp_path / "runs.csv", "--race", "--group-by", "1", "--json")
    (report,) = json.loads(capsys.readouterr().out)
    assert [race["winner"] for race in report["races"]] == ["x|good", "y|good"]
    assert report["within_margin"] == 1 and report["share_of_fits"] < 0.5


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "auc"])
def test_fold_scores_average_to_the_pooled_metric(name):
    (run,) = benchmark.simulated_candidates(np.random.default_rng(0), 40, 5, 0.25, [0.5])
    assert fold_scores(run, METRICS[name]).mean() == pytest.approx(
        METRICS[name].value(pooled_cases(run))
    )


@given(st.integers(0, 2**32))
def test_the_auc_test_is_delongs_when_each_patient_has_one_item(seed):
    rng = np.random.default_rng(seed)
    labels = 1 * (np.arange(40) < 13)
    scores = (rng.random((2, 40)) / 2 + labels / 5).round(1)
    wins = np.sign(scores[:, :13, None] - scores[:, None, 13:]) / 2 + 0.5
    gaps = wins[0] - wins[1]
    error = np.sqrt(gaps.mean(1).var(ddof=1) / 13 + gaps.mean(0).var(ddof=1) / 27)

    result = difference(
        *(Scoring.of(AUC, [Cases(labels, np.c_[1 - s, s], np.arange(40))]) for s in scores)
    )
    assert result.p == pytest.approx(2 * stats.norm.sf(abs(gaps.mean()) / error))
    assert result.upper == pytest.approx(gaps.mean() + stats.norm.isf(0.025) * error)


def test_at_equal_skill_the_corrected_score_is_right_and_no_difference_is_found():
    rng, truth, rows = np.random.default_rng(0), stats.norm.cdf(0.7 * 2**0.5), []
    for _ in range(80):
        runs = benchmark.simulated_candidates(rng, 80, 3, 0.5, np.full(16, 0.7))
        tests = against_best([Scoring.of(AUC, [pooled_cases(run)]) for run in runs])
        found = min(test[1] for test in tests if test) < 0.05
        rows.append([*benchmark.choose(runs, AUC, racing=True)[1:], found])
    own, corrected, found = np.mean(rows, axis=0)
    assert own - truth > 0.03 and abs(corrected - truth) < 0.01 and found <= 0.06


def test_a_clear_winner_is_found_and_keeps_its_score():
    runs = benchmark.simulated_candidates(
        np.random.default_rng(0), 200, 5, 0.5, [0.3, 1.2, 0.3, 0.2]
    )
    winner, own, corrected = benchmark.choose(runs, AUC, racing=True)
    assert winner == 1 and own - corrected < 0.005
    tests = against_best([Scoring.of(AUC, [pooled_cases(run)]) for run in runs])
    assert tests[1] is None and max(test[1] for test in tests if test) < 0.001


def test_the_published_races(real_data):
    means = [
        np.mean([benchmark.outcome(race.mean(1), *benchmark.ours(race)) for race in races], axis=0)
        for races in (benchmark.published_races(real_data, name, 3000) for name in benchmark.FILES)
    ]
    within, fits = np.transpose(means)
    assert within.min() >= 0.97 and fits.mean() <= 0.34


def test_a_winner_by_one_case_is_not_picked_on_resamples_that_lack_it():
    labels = np.arange(20) % 2
    right = np.eye(2)[labels]
    once_wrong = np.vstack([right[:-1], 1 - right[-1]])
    stage = [
        Scoring.of(METRICS["accuracy"], [Cases(labels, p, np.arange(20))])
        for p in (right, once_wrong)
    ]
    assert optimism([stage], 20, 0) == pytest.approx(0.5 / 20, rel=0.2)


def test_a_perfect_model_differs_from_one_that_always_says_no():
    labels, metric = np.arange(40) % 2, METRICS["balanced_accuracy"]
    perfect, collapsed = (
        Scoring.of(metric, [Cases(labels, np.eye(2)[called], np.arange(40))])
        for called in (labels, 0 * labels)
    )
    assert difference(collapsed, perfect).p < 1e-5
    assert difference(perfect, perfect).p == 1


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy"])
def test_a_cases_part_of_a_count_does_not_depend_on_the_others(name):
    labels = np.array([0] * 8 + [1, 1])
    right, once_wrong = (
        Scoring.of(METRICS[name], [Cases(labels, np.eye(2)[called], np.arange(10))])
        for called in (labels, np.append(labels[:-1], 0))
    )
    assert once_wrong.parts.sum() == pytest.approx(once_wrong.value)
    assert once_wrong.parts[:-1] == pytest.approx(right.parts[:-1])
