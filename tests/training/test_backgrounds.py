"""What augmentation turns into view is what a slice is padded with."""

from pathlib import Path

import pydicom
import pytest
import torch

from gepoc.config.compose import load
from gepoc.data.demo import write_cohort
from gepoc.models.network import Network
from gepoc.store.identity import FILL
from gepoc.study.opening import open_run
from tests.support import failure, gepoc, tiny
from tests.training.earlier_runs import forget_code


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Slices half as high as wide, so that their corners stay outside however they are moved."""
    root = tmp_path_factory.mktemp("narrow")
    write_cohort(root, patients=12, slices=1)
    for path in root.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        image.PixelSpacing = [0.5, 1]
        image.save_as(path)
    return root


def test_corners_stay_air_in_each_window(narrow, monkeypatch):
    trained_on, forward = [], Network.forward

    def note_input(network, images):
        trained_on.extend(images if network.training else [])
        return forward(network, images)

    monkeypatch.setattr(Network, "forward", note_input)
    gepoc("train", *tiny(narrow), "data.window=[lung,abdomen,-1000/100]", "train.epochs=1")
    images = torch.stack(trained_on)
    air = torch.tensor([350 / 1500, 0, 0.5]).expand(len(images), 3)
    for corner in (images[..., 0, 0], images[..., -1, -1]):
        torch.testing.assert_close(corner, air, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("more", "name_in_first_release", "is_kept"),
    [
        (["data.window=lung"], "cohort-small_cnn-1ae1ccc2", False),
        (["data.window=lung", "train.augment=false"], "cohort-small_cnn-6df1d63b", True),
        (["data.window=bone"], "cohort-small_cnn-b9543098", True),
    ],
)
def test_only_runs_that_were_filled_wrongly_move(phantoms, more, name_in_first_release, is_kept):
    with open_run(load([*tiny(phantoms), *more]), Path("runs")) as candidate:
        assert (candidate.run.folder.name == name_in_first_release) == is_kept


def test_folds_filled_with_black_are_not_mixed_with_new_ones(phantoms, capsys):
    command = ["train", *tiny(phantoms), "data.window=lung"]
    earlier = Path("runs", "cohort-small_cnn-1ae1ccc2")
    gepoc(*command, f"output_dir={earlier}")
    forget_code(earlier, FILL)
    assert "black background" in failure(capsys, *command, f"output_dir={earlier}")
    gepoc(*command)
    assert f"not resuming {earlier}" in capsys.readouterr().err
