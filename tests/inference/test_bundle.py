"""Handing a model over: the same scores, nothing of any patient, and no code but trusted code."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest

import gepoc as package
from gepoc.data.demo import write_cohort
from gepoc.models.backbones import TIMM_TARGET
from tests.figures import figures_drawn
from tests.support import PROJECT, failure, gepoc, results, table, tiny, with_model

MARKER, UID_MARKER = "Quixotl", "1.2.826.0.1.987654321"
# Each image's last rows, which pass through the window and the resizing as one grey.
MARKED_HU, MARKED_GREY = 113, 174
QUICK = ["cv.folds=3", "train.epochs=1"]


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    root = tmp_path_factory.mktemp("marked") / f"{MARKER}_site"
    write_cohort(root, patients=12, slices=3)
    for number, folder in enumerate(sorted(root.glob("*/*"))):
        for path in folder.iterdir():
            image, uid = pydicom.dcmread(path), f"{UID_MARKER}.{number + 1}"
            image.PatientID, image.PatientName = f"{MARKER}{number}", f"{MARKER}^{number}"
            image.StudyInstanceUID, image.SeriesInstanceUID = uid, f"{uid}.1"
            image.SOPInstanceUID = f"{uid}.1.{path.stem}"
            pixels = image.pixel_array.copy()
            pixels[-len(pixels) // 8 :] = MARKED_HU + 1024
            image.PixelData = pixels.tobytes()
            image.save_as(path.with_stem(f"{MARKER}{path.stem}"))
            path.unlink()
        folder.rename(folder.with_name(f"{MARKER}{number}"))
    return root


@pytest.fixture(scope="module")
def run(marked, tmp_path_factory):
    """Its frozen layers are nearly all of it, and start from a file."""
    import torch

    from gepoc.models.backbones import small_cnn

    folder = tmp_path_factory.mktemp("handed") / f"{MARKER}_run"
    weights = folder.with_name(f"{MARKER}.pth")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        torch.save(small_cnn(2, 32, [8, 64, 256], 0).state_dict(), weights)
    frozen = ["model.widths=[8,64,256]", "model.freeze=all_but_last", f"model.weights={weights}"]
    private = ["report.images=none", "tracker=tensorboard", "data.window=40/400"]
    with figures_drawn():
        gepoc("train", *tiny(marked, folder), *QUICK, *frozen, *private, "report.threshold=youden")
    gepoc("export", folder, "--bundle", folder.with_name("model.gepoc"))
    gepoc("export", folder)
    return folder


@pytest.fixture
def bundle(run):
    return Path(shutil.copy(run.with_name("model.gepoc"), "model.gepoc"))


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    write_cohort(root := tmp_path_factory.mktemp("elsewhere"), patients=4, slices=3, seed=1)
    return root


def entries(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(bundle, change):
    content = entries(bundle)
    change(manifest := json.loads(content["manifest.json"]))
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, data in (content | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def with_network(target, **options):
    network = {"_target_": target, "weights": "none", "freeze": "none", **options}
    return lambda manifest: manifest["about"].update(network=network)


@pytest.mark.parametrize(
    "settings",
    [
        ["report.threshold=specificity:0.8", "data.pairs=12"],
        ["data.context=1", "final_model=refit"],
        ["data.sample=scan", "model.pool=attention", "model.freeze=features"],
    ],
    ids=["slices", "context", "scans"],
)
def test_a_bundle_alone_gives_the_runs_scores(marked, elsewhere, settings, capsys):
    gepoc("train", *tiny(marked, "run"), *QUICK, *settings, "cache_dir=cache")
    gepoc("export", "run", "--bundle", "model.gepoc")
    gepoc("predict", "run", elsewhere, "-o", "by_run/scores.csv")
    gepoc("evaluate", "run", f"data.root={elsewhere}")
    stored = results(Path("run"))["external"]["external"]
    scores = table("run/external/external.csv")
    shutil.rmtree("run")
    shutil.rmtree("cache")

    gepoc("predict", "model.gepoc", elsewhere, "-o", "by_bundle/scores.csv")
    by_run, by_bundle = (
        {path.name: path.read_text() for path in Path(folder).iterdir()}
        for folder in ("by_run", "by_bundle")
    )
    assert by_bundle == by_run
    gepoc("evaluate", "model.gepoc", f"data.root={elsewhere}")
    assert "Overlap with the training data could not be checked" in capsys.readouterr().out
    assert table("external/external.csv").equals(scores)
    figures = json.loads(Path("external/external.json").read_text())
    assert figures["patient_level"]
    assert {key for key in stored if figures.get(key) != stored[key]} == {"warnings", "outdated"}


def test_an_external_test_of_a_bundle_decides_as_predict_does(bundle, elsewhere):
    gepoc("evaluate", bundle, f"data.root={elsewhere}", "-o", "out")
    predicted = package.predict(bundle, elsewhere)
    tested = table("out/external.csv").set_index("path")["prediction"]
    assert tested.to_dict() == predicted.slices.set_index("path")["prediction"].to_dict()
    matrix = json.loads(Path("out/external.json").read_text())["patient_level"]["confusion_matrix"]
    assert np.sum(matrix, 0)[1] == (predicted.patients["prediction"] == "appendicitis").sum()


def test_one_bundles_figures_do_not_replace_anothers(bundle, reference_run, elsewhere, capsys):
    gepoc("evaluate", bundle, f"data.root={elsewhere}")
    bundle.unlink()
    gepoc("export", reference_run, "--bundle", bundle)
    assert "another model" in failure(capsys, "evaluate", bundle, f"data.root={elsewhere}")


def test_nothing_that_is_handed_over_names_a_patient_or_a_path(run, bundle):
    files = [
        run / name for name in ("report.html", "results.json", "model.onnx", "model.onnx.json")
    ]
    assert any(run.glob("figures/*.svg"))
    files += [*run.glob("figures/*.svg"), next(run.rglob("tensorboard/**/events.*"))]
    files += [path for path in run.glob("tensorboard/**/*") if path.is_file()]
    contents = {str(path.relative_to(run)): path.read_bytes() for path in files} | entries(bundle)
    manifest = (run / "run.json").read_text()
    digest = json.loads(manifest)["cohort"]["slices"]["digest"][0]
    for marker in (MARKER, UID_MARKER, digest, str(run.parents[1])):
        assert marker in manifest
        found = [name for name, data in contents.items() if marker.encode() in data]
        assert not found + [name for name in contents if marker in name], marker
    assert not [name for name, data in contents.items() if bytes(PROJECT) in data]
    assert {name.rpartition(".")[2] for name in entries(bundle)} == {"json", "md", "safetensors"}


def test_pixels_are_kept_only_where_a_report_may_show_them(marked, run, bundle):
    def holds_marker(data):
        return bytes([MARKED_GREY] * 64) in data

    def kept(folder):
        stored = (np.load(path) for path in folder.glob("folds/*/arrays.npz"))
        return b"".join(array.tobytes() for each in stored for array in each.values())

    gepoc("train", *tiny(marked, shown := Path("shown")), *QUICK, "data.window=40/400")
    gepoc("export", shown, "--bundle", "shown.gepoc")
    assert holds_marker(kept(shown))
    assert "image/png" in (shown / "report.html").read_text()
    assert not any(map(holds_marker, [kept(run), *entries("shown.gepoc").values()]))
    assert not any(holds_marker(path.read_bytes()) for path in run.rglob("*") if path.is_file())
    assert "image/png" not in (run / "report.html").read_text()


def test_frozen_layers_are_stored_once(run, bundle):
    frozen = (run / "frozen.safetensors").stat().st_size
    heads = sum(path.stat().st_size for path in run.glob("folds/*/weights.safetensors"))
    assert heads < frozen / 4
    for path in (bundle, run / "model.onnx"):
        assert frozen < path.stat().st_size < 1.5 * frozen


def test_a_bundle_or_a_run_that_names_other_code_runs_none(run, bundle, elsewhere, capsys):
    command = {"_target_": "os.system", "command": f"touch {Path.cwd() / 'ran'}"}
    rewrite(bundle, with_network("os.system", command=command["command"]))
    folder = shutil.copytree(run, Path("run"))
    manifest = json.loads((folder / "run.json").read_text())
    manifest["config"]["model"] |= command
    (folder / "run.json").write_text(json.dumps(manifest))

    uses = [["predict", elsewhere], ["evaluate", f"data.root={elsewhere}"]]
    for source, more in (
        (bundle, []),
        (folder, [["export"], ["export", "--bundle=b"], ["restore"]]),
    ):
        for name, *rest in uses + more:
            message = failure(capsys, name, source, *rest)
            assert "'os.system'" in message
            assert "--trust" in message
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "network",
    [
        with_network("planted.Net"),  # importing it would be enough
        with_network("torchvision.models.get_model", name="resnet18"),
        with_network("torchvision.models.detection.fasterrcnn_resnet50_fpn"),
        with_network("torchvision.models.resnet18", pretrained=True),
        with_network("gepoc.models.backbones.build_backbone"),
        with_network(TIMM_TARGET, name="local-dir:."),
        with_network(TIMM_TARGET, name="resnet18.x/../y"),
        with_network(TIMM_TARGET, name="resnet18", checkpoint_path="model.pth"),
        with_network(TIMM_TARGET, name="resnet18", pretrained_cfg_overlay={"file": "model.pth"}),
    ],
)
def test_only_real_builders_with_plain_arguments_are_trusted(bundle, elsewhere, network):
    Path("planted.py").write_text("open('ran', 'w').close()")
    rewrite(bundle, network)
    with pytest.raises(package.GepocError, match="trust=True"):
        package.predict(bundle, elsewhere)
    assert not Path("ran").exists()


def test_a_timm_network_needs_no_trust(marked, elsewhere):
    model = ["model.name=test_resnet", "model.weights=none", "model.freeze=features"]
    gepoc("train", *with_model(tiny(marked, "run"), "timm"), *QUICK, *model, "train.augment=false")
    gepoc("export", "run", "--bundle", "model.gepoc")
    by_run, by_bundle = (package.predict(each, elsewhere) for each in ("run", "model.gepoc"))
    assert by_bundle.slices.equals(by_run.slices)


def flip_last_weights(bundle):
    data = bytearray(bundle.read_bytes())
    data[-5000] ^= 1
    bundle.write_bytes(data)


def changing(**fields):
    return lambda bundle: rewrite(bundle, lambda manifest: manifest.update(fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda bundle: bundle.write_bytes(bundle.read_bytes()[:-100]), "cut short"),
        (lambda bundle: zipfile.ZipFile(bundle, "w").close(), "no bundle"),
        (flip_last_weights, "damaged"),
        (changing(about={}), "damaged"),
        (changing(format_version=99), "Upgrade gepoc"),
        (changing(pattern_logits=[9, -9]), "other scores here"),
        (lambda b: rewrite(b, with_network("torchvision.models.squeezenet1_1")), "do not fit"),
    ],
)
def test_a_bundle_that_cannot_be_used_says_why(bundle, elsewhere, capsys, damage, message):
    damage(bundle)
    assert message in failure(capsys, "predict", bundle, elsewhere)
    assert not Path("scores.csv").exists()


def test_a_bundle_replaces_no_other_file(run, capsys):
    Path("labels.csv").write_text("mine")
    assert "exists" in failure(capsys, "export", run, "--bundle", "labels.csv")
    assert Path("labels.csv").read_text() == "mine"


def test_a_bundle_replaces_only_one_of_its_own_run(phantoms, reference_run, capsys):
    for _ in range(2):
        gepoc("export", reference_run, "--bundle", "model.gepoc")
    before = Path("model.gepoc").read_bytes()
    gepoc("train", *tiny(phantoms, "other"), "train.epochs=1")
    assert "another run" in failure(capsys, "export", "other", "--bundle", "model.gepoc")
    assert Path("model.gepoc").read_bytes() == before


def test_a_table_of_the_users_is_not_replaced_by_scores(bundle, elsewhere, capsys):
    Path("external").mkdir()
    Path("external/bern.csv").write_text("mine")
    message = failure(capsys, "evaluate", bundle, f"data.root={elsewhere}", "--name", "bern")
    assert "would be replaced" in message and Path("external/bern.csv").read_text() == "mine"
