"""Whatever a user's own network does as it runs, each fold starts from nothing."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gepoc as package
from gepoc.config.compose import load
from gepoc.study.fold_runner import FoldRunner
from gepoc.study.opening import open_run
from gepoc.training.events import StepEnded, ignore
from tests.support import failure, gepoc, outcome, tiny, with_model

CPU = torch.device("cpu")
NETWORKS = """
import torch
from torch import nn

class Plain(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3 * 32 * 32, num_classes)

    def forward(self, x):
        return super().forward(self.prepare(x.flatten(1)))

    def prepare(self, x):
        return x

class Replaces(Plain):
    def prepare(self, x):
        self.weight.data = self.weight.data.clone()  # as a max-norm constraint does
        return x

class Remembers(Plain):
    mean = 0.0

    def prepare(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x - self.mean

def lazy(num_classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes))

LAYER, FIXED = Plain(2), nn.Conv2d(3, 3, 1).requires_grad_(False)
STATISTICS = nn.BatchNorm2d(3).requires_grad_(False)

def shares_a_layer(num_classes):
    return nn.Sequential(LAYER)

def shares_statistics(num_classes):
    return nn.Sequential(STATISTICS, Plain(num_classes))

def shares_a_constant(num_classes):
    return nn.Sequential(FIXED, Plain(num_classes))
"""


@pytest.fixture
def own(phantoms, scratch_working_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    Path("restless.py").write_text(NETWORKS)
    sys.modules.pop("restless", None)

    def overrides(name):
        model = [f"model._target_=restless.{name}", "model.weights=none"]
        return [*with_model(tiny(phantoms, name), "alexnet"), *model, "cv.folds=3"]

    return overrides


def test_a_layer_that_replaces_its_weights_trains_and_predicts_as_one_that_keeps_them(
    own, phantoms
):
    scores = []
    for name in ("Plain", "Replaces"):
        gepoc("train", *own(name))
        scores.append(package.predict(name, phantoms, trust=True).slices)
    assert outcome(Path("Replaces")) == outcome(Path("Plain"))
    assert scores[0].equals(scores[1])


def test_a_checkpoint_holds_the_replaced_weights(own):
    steps = []

    def interrupt(event):
        steps.extend([event] * isinstance(event, StepEnded))
        if len(steps) == 2:
            raise KeyboardInterrupt

    config = load([*own("Replaces"), "compute.checkpoint_seconds=0"])
    with open_run(config, Path()) as candidate, pytest.raises(KeyboardInterrupt):
        FoldRunner(candidate.run, candidate.network, CPU).complete(
            candidate.run.tasks[0], interrupt
        )
    for name in ("Plain", "Replaces"):
        gepoc("train", *own(name))
    assert outcome(Path("Replaces")) == outcome(Path("Plain"))


@pytest.mark.parametrize("name", ["Remembers", "lazy", "shares_a_constant"])
def test_a_fold_comes_out_alike_with_and_without_the_folds_before_it(own, name):
    gepoc("train", *own(name))
    after_the_others = outcome(Path(name))
    shutil.rmtree(max(Path(name).glob("folds/*"), key=lambda fold: fold.stat().st_mtime_ns))
    gepoc("train", *own(name))
    assert outcome(Path(name)) == after_the_others


@pytest.mark.parametrize(
    ("name", "tensor"), [("shares_a_layer", "0.weight"), ("shares_statistics", "0.running_mean")]
)
def test_layers_that_every_call_shares_are_refused(own, capsys, name, tensor):
    assert f"gives the same {tensor} each time" in failure(capsys, "train", *own(name))
    assert not Path(name).exists()


def test_gradients_of_a_failed_fit_do_not_reach_the_next(phantoms, tmp_path):
    def fail(_):
        raise RuntimeError

    scores = []
    for name in ("sound", "failed"):
        with open_run(load(tiny(phantoms, tmp_path / name)), tmp_path) as candidate:
            run, runner = candidate.run, FoldRunner(candidate.run, candidate.network, CPU)
            if name == "failed":
                first = next(candidate.network.parameters())
                with first.register_hook(fail), pytest.raises(RuntimeError):
                    runner.complete(run.tasks[1], ignore)
            runner.complete(run.tasks[0], ignore)
            run.accept(run.tasks[0])
            scores.append(run.record(run.tasks[0]).test.probabilities)
    assert np.array_equal(*scores)
