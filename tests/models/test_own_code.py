"""A user's own network, edited between one command and the next."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
import torch

import gepoc as package
from gepoc.config.compose import load
from gepoc.data.demo import write_cohort
from gepoc.models.network import Network
from tests.support import failure, fold_stamps, gepoc, tiny, with_model
from tests.training.earlier_runs import forget_code

FILES = {
    "own_net.py": '''
import torch
from torch import nn
from own_parts import squash as act

GRID = 4
OTHER_GRID = 8

class Net(nn.Module):
    """A probe."""
    def __init__(self, num_classes):
        super().__init__()
        self.linear = nn.Linear(3 * GRID * GRID, num_classes)

    def forward(self, x):
        from own_late.more.scales import SCALE
        x = nn.functional.adaptive_avg_pool2d(x * SCALE, GRID).flatten(1)
        return self.linear(nn.functional.dropout(act(x), 0.1, self.training))

def shared(num_classes):
    relu = nn.ReLU()
    return nn.Sequential(nn.Conv2d(3, 2, 8, 8), relu, nn.Flatten(), nn.Linear(32, 2), relu)

if __name__ == "__main__":
    print(Net(2))
''',
    "own_parts.py": "def squash(x):\n    return x.tanh()\ndef clip(x):\n    return x.relu()\n",
    "own_late/more/scales.py": "from ..base import ONE\nSCALE = ONE\n",
    "own_late/base.py": "ONE = 1.0\n",
}
MODEL = ["model._target_=own_net.Net", "model.weights=none"]


def forget_modules():
    """As a new process would."""
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def edit(old, new):
    (path,) = (Path(name) for name in FILES if old in Path(name).read_text())
    path.write_text(path.read_text().replace(old, new))
    forget_modules()


@pytest.fixture(autouse=True)
def own_files(scratch_working_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which goes by whole seconds
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    forget_modules()


@pytest.fixture
def train(phantoms):
    return ["train", *with_model(tiny(phantoms), "alexnet"), *MODEL, "cv.folds=3"]


@pytest.fixture
def run(train):
    gepoc(*train)
    (folder,) = Path("runs").iterdir()
    return folder


def code():
    return Network(load(MODEL).model, 2).code


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("act(x)", "act(-x)", True),
        ("0.1, self", "0.5, self", True),
        ("x.tanh()", "x.sin()", True),
        ("squash as", "clip as", True),
        ("ONE = 1.0", "ONE = 2.0", True),
        ('"""A probe."""', "# A linear probe.\n", False),
        ("OTHER_GRID = 8", "import os\nclass Other(nn.Module): ...", False),
        ("x.relu()", "x.abs()", False),
        ("print(Net(2))", "print(Net(3))", False),
    ],
)
def test_only_code_that_the_network_reaches_counts(old, new, counts):
    before = code()
    edit(old, new)
    assert (code() != before) == counts


def test_a_process_goes_by_the_code_that_it_imported():
    before = code()
    Path("own_parts.py").write_text("def squash(x):\n    return -x\n")
    assert code() == before
    forget_modules()
    assert code() != before


def test_changed_code_is_another_run(train, run, capsys):
    assert run.name == "cohort-Net-5d53ee8d"  # as release 0.1.0 named it
    before = fold_stamps(run)
    edit("0.1, self", "0.5, self")
    assert "code of own_net.Net has changed" in failure(capsys, *train, f"output_dir={run}")
    gepoc(*train)
    (other,) = set(Path("runs").iterdir()) - {run}
    others = fold_stamps(other)
    gepoc(*train)

    edit("0.5, self", "0.1, self")
    gepoc(*train)
    assert set(Path("runs").iterdir()) == {run, other}
    assert (fold_stamps(run), fold_stamps(other)) == (before, others)


@pytest.mark.parametrize("is_earlier", [False, True])
def test_changed_code_does_not_score(phantoms, run, tmp_path, capsys, is_earlier):
    write_cohort(tmp_path, patients=4, slices=1, seed=1)
    if is_earlier:
        forget_code(run)
    assert "code" not in " ".join(package.predict(run, tmp_path, trust=True).warnings)
    edit("x.tanh()", "x.sin()")
    external = [f"data.root={tmp_path}", "data.positive=appendicitis"]
    for command, *rest in (["predict", tmp_path], ["evaluate", *external], ["export"]):
        assert "has changed" in failure(capsys, command, run, *rest, "--trust")


def test_rewritten_code_with_the_same_scores_scores_and_says_so(phantoms, run):
    before = package.predict(run, phantoms, trust=True).slices
    edit("x.tanh()", "(x + 0).tanh()")
    after = package.predict(run, phantoms, trust=True)
    assert after.slices.equals(before)
    assert "has changed" in " ".join(after.warnings)


def test_a_bundle_scores_only_with_trust_and_with_code_that_agrees(phantoms, run, capsys):
    gepoc("export", run, "--bundle", "model.gepoc", "--trust")
    assert "--trust" in failure(capsys, "predict", "model.gepoc", phantoms)
    edit("x.tanh()", "(x + 0).tanh()")
    rewritten = package.predict("model.gepoc", phantoms, trust=True)
    assert rewritten.slices.equals(package.predict(run, phantoms, trust=True).slices)
    assert "has changed" in " ".join(rewritten.warnings)
    edit("(x + 0).tanh()", "x.sin()")
    assert "other scores" in failure(capsys, "predict", "model.gepoc", phantoms, "--trust")


def test_an_earlier_run_resumes_only_with_code_that_gives_its_scores(train, run, capsys):
    forget_code(run)
    gepoc("prune", run, "--yes")  # which must leave the weights that tell
    before = fold_stamps(run)
    edit("x.tanh()", "x.sin()")
    assert "other code" in failure(capsys, *train, f"output_dir={run}")

    edit("x.sin()", "x.tanh()")
    gepoc(*train)
    assert list(Path("runs").iterdir()) == [run]
    assert fold_stamps(run) == before
    edit("0.1, self", "0.5, self")  # from then on, its code is known
    assert "has changed" in failure(capsys, *train, f"output_dir={run}")


def test_an_earlier_run_without_its_data_warns(phantoms, train, tmp_path):
    data, cache = shutil.copytree(phantoms, tmp_path / "data"), tmp_path / "cache"
    gepoc(*train, f"data.root={data}", f"cache_dir={cache}", "output_dir=run")
    forget_code(Path("run"))
    shutil.rmtree(data)
    shutil.rmtree(cache)
    assert "no record of its model's code" in " ".join(
        package.predict("run", phantoms, trust=True).warnings
    )


def test_a_layer_that_a_sequential_uses_twice_runs_twice():
    network = Network(load([*MODEL, "model._target_=own_net.shared"]).model, 2)
    torch.nn.init.constant_(network.backbone[3].bias, -100)
    assert not network(torch.rand(2, 1, 32, 32)).any()
