"""Damage to a run's or a sweep's folder is noticed, and the advised repair works."""

import json
import shutil

import pytest

from gepoc.models.tensors import save_snapshot, tensor_digest
from gepoc.models.weight_files import load_weights
from tests.figures import figures_drawn
from tests.support import failure, fold_stamps, gepoc, outcome, results, table, tiny


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def remove(path):
    path.unlink()


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("weights.safetensors", zero_the_end),
        ("weights.safetensors", truncate),
        ("weights.safetensors", remove),
        ("arrays.npz", truncate),
        ("record.json", truncate),
        ("record.json", remove),
    ],
)
def test_a_damaged_fold_is_refused_and_then_trained_again(
    phantoms, reference_run, run, capsys, name, harm
):
    harm(run / "folds" / "fold-1" / name)
    message = failure(capsys, "predict", run, phantoms)
    assert "fold-1" in message and "same train command" in message
    before = fold_stamps(run)

    gepoc("train", *tiny(phantoms, run))
    assert outcome(run) == outcome(reference_run)
    assert {fold for fold, at in fold_stamps(run).items() if before.get(fold) != at} == {"fold-1"}
    gepoc("predict", run, phantoms)


def test_damaged_frozen_layers_are_refused_and_then_restored(phantoms, tmp_path, capsys):
    command = ["train", *tiny(phantoms, run := tmp_path / "run"), "model.freeze=all_but_last"]
    gepoc(*command)
    whole, trained = (run / "frozen.safetensors").read_bytes(), fold_stamps(run)
    zero_the_end(run / "frozen.safetensors")
    assert "checksum" in failure(capsys, "predict", run, phantoms)
    gepoc(*command)
    assert ((run / "frozen.safetensors").read_bytes(), fold_stamps(run)) == (whole, trained)


def test_deleted_folds_show_in_the_status_and_one_rerun_repairs_them(
    phantoms, reference_run, run, capsys
):
    first, _, third, _ = (f"fold-{fold['fold']}" for fold in results(run)["folds"])
    for name in (first, third):
        shutil.rmtree(run / "folds" / name)
    gepoc("status", run)
    printed = capsys.readouterr().out
    assert "2/4" in printed and f"damaged: {first}, {third}" in printed

    # This rule would stop after two folds, but finished ones are never dropped.
    gepoc("train", *tiny(phantoms, run), "stopping=gepoc", "stopping.max_width=0.99")
    assert outcome(run)[0] == outcome(reference_run)[0]


def test_an_export_is_marked_once_more_folds_have_run(phantoms, tmp_path, capsys):
    command = ["train", *tiny(phantoms, run := tmp_path / "run")]
    stopped = [*command, "stopping=gepoc", "stopping.max_width=0.99"]
    gepoc(*stopped)
    (out := tmp_path / "out").mkdir()
    litter = [out / ".m.onnx-killed.partial", run / ".model.onnx-killed.partial"]
    for folder in litter:
        folder.mkdir()
        (folder / "model.onnx").touch()
    gepoc("export", run, "-o", out / "m.onnx")

    def is_outdated():
        return json.loads((out / "m.onnx.json").read_text())["outdated"]

    gepoc(*stopped)
    assert not is_outdated() and "ONNX" not in capsys.readouterr().err
    assert not any(folder.exists() for folder in litter)
    gepoc(*command)
    assert is_outdated() and "ONNX export is outdated" in capsys.readouterr().err
    assert "ONNX export is outdated" in (run / "report.html").read_text()


def test_a_summary_lists_every_run_with_its_state(phantoms, tmp_path, capsys):
    sweep = [
        "train",
        "-m",
        *tiny(phantoms, out := tmp_path / "out"),
        "train.epochs=1",
        "cv.folds=3",
    ]

    def states():
        return sorted(table(out / "sweep.csv")["state"])

    assert "1 of 3 jobs failed" in failure(capsys, *sweep, "data.pairs=6,9,999")
    assert states() == ["complete", "complete", "failed"]
    page = (out / "report.html").read_text()
    assert "data.pairs=999" in page and str(tmp_path) not in page

    (out / ".killed.partial").touch()
    failure(capsys, *sweep, "data.pairs=12", "train.learning_rate=1e-3,1e30")
    assert states() == ["complete"] * 3 + ["failed"] * 2
    assert not (out / ".killed.partial").exists()

    (renamed,), (deleted,) = out.glob("*pairs6-*"), out.glob("*pairs9-*")
    damaged = next(run for run in out.glob("*pairs12-*") if results(run)["finished"])
    renamed.rename(out / "renamed")
    shutil.rmtree(deleted)
    truncate(damaged / "run.json")
    with figures_drawn():
        gepoc("report", out)
    assert states() == ["complete", "damaged", "failed", "failed", "missing"]
    gepoc("status", out)
    assert "missing" in capsys.readouterr().out


def test_weights_with_a_sha_256_checksum_are_verified_too(phantoms, run, capsys):
    path = run / "folds" / "fold-1" / "weights.safetensors"
    tensors = load_weights(path)
    save_snapshot(path, tensors, tensor_digest(tensors))
    gepoc("predict", run, phantoms)
    zero_the_end(path)
    assert "checksum" in failure(capsys, "predict", run, phantoms, "--overwrite")
