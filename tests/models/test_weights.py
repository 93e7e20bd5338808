import functools
import hashlib
import http.server
import threading
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torchvision.models import AlexNet_Weights, alexnet

from gepoc.config.compose import load
from gepoc.models.network import Network
from tests.support import failure, gepoc, outcome, results, table, tiny, with_model

# Only the last layer trains, so that AlexNet runs in moments.
QUICK_ALEXNET = ["data.size=64", "model.freeze=all_but_last", "train.augment=false", "cv.folds=3"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves torchvision's download from a folder on loopback."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def point_at(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setattr(AlexNet_Weights.IMAGENET1K_V1.value, "url", url)
            return served / name

        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield point_at
        server.shutdown()


def small_state(*overrides, classes=5):
    config = load(["model=small_cnn", "model.widths=[4,8]", "data.size=32", *overrides])
    return Network(config.model, classes=classes, seed=9).backbone.state_dict()


def test_imagenet_weights_are_downloaded_once_and_used(phantoms, tmp_path, hub):
    state = {f"features.{k}": v for k, v in alexnet().features.state_dict().items()}
    torch.save(state, "upload")
    served = hub(f"alexnet-{hashlib.sha256(Path('upload').read_bytes()).hexdigest()[:8]}.pth")
    Path("upload").rename(served)
    command = ["train", *with_model(tiny(phantoms, tmp_path / "run"), "alexnet"), *QUICK_ALEXNET]

    gepoc(*command)
    served.unlink()
    gepoc(*command)

    stored = results(tmp_path / "run")
    assert stored["weights"]["source"] == "imagenet"
    assert stored["weights"]["random"] == ["classifier.1", "classifier.4", "classifier.6"]
    assert "frozen at random weights: classifier.1, classifier.4" in " ".join(stored["warnings"])
    kept = load_file(tmp_path / "run" / "frozen.safetensors")
    assert all(torch.equal(kept[name], tensor) for name, tensor in state.items())


@pytest.mark.parametrize("content", [None, b"cut short"])
def test_real_data_never_starts_from_random_weights_unasked(
    phantoms, tmp_path, hub, capsys, content
):
    served = hub("alexnet-0123abcd.pth")
    if content:
        served.write_bytes(content)
    overrides = with_model(tiny(phantoms, tmp_path / "run"), "alexnet")
    assert "model.weights=THAT_FILE" in failure(capsys, "train", *overrides, *QUICK_ALEXNET)
    assert not (tmp_path / "run").exists()


def test_a_home_that_cannot_keep_the_download_is_named(phantoms, tmp_path, hub, capsys):
    hub("alexnet-0123abcd.pth")
    (tmp_path / "torch").touch()
    overrides = with_model(tiny(phantoms), "alexnet")
    assert "TORCH_HOME" in failure(capsys, "train", *overrides, *QUICK_ALEXNET)


def test_the_demo_alone_falls_back_to_random_weights(tmp_path, hub, capsys):
    hub("alexnet-0123abcd.pth")
    gepoc(
        "train",
        *QUICK_ALEXNET,
        "data.pairs=12",
        "compute.threads=1",
        f"output_dir={tmp_path / 'run'}",
    )
    assert "out of reach" in capsys.readouterr().err
    assert results(tmp_path / "run")["weights"]["source"] == "none"
    assert "random weights" in " ".join(results(tmp_path / "run")["warnings"])


def test_both_file_formats_give_one_run_and_missing_layers_are_named(phantoms, tmp_path):
    state = {name: tensor for name, tensor in small_state().items() if "block2" not in name}
    save_file(state, "w.safetensors")
    torch.save({"state_dict": {f"module.{name}": t for name, t in state.items()}}, "w.pth")
    for name in ("w.safetensors", "w.pth"):
        gepoc("train", *tiny(phantoms, tmp_path / name), f"model.weights={name}")

    assert outcome(tmp_path / "w.pth") == outcome(tmp_path / "w.safetensors")
    assert results(tmp_path / "w.pth")["weights"]["random"] == ["block2.0", "block2.1", "head.2"]
    assert "block2.0, block2.1, head.2" in (tmp_path / "w.pth" / "train.log").read_text()


def test_a_file_that_matches_nothing_is_an_error(phantoms, capsys):
    torch.save({"other.weight": torch.ones(2)}, "w.pth")
    assert "matches no layer" in failure(capsys, "train", *tiny(phantoms), "model.weights=w.pth")


def test_a_weights_file_is_never_unpickled_freely(phantoms, capsys):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    torch.save(Touches(), "w.pth")
    assert "more than tensors" in failure(capsys, "train", *tiny(phantoms), "model.weights=w.pth")
    assert not Path("touched").exists()


def test_frozen_features_are_reused_and_change_no_result(phantoms, tmp_path, monkeypatch):
    computed = []
    run_frozen = Network.run_frozen
    monkeypatch.setattr(
        Network, "run_frozen", lambda self, x: computed.append(len(x)) or run_frozen(self, x)
    )

    def train(name, cache, *more):
        computed.clear()
        frozen = ["model.freeze=block1", "train.augment=false", f"cache_dir={tmp_path / cache}"]
        gepoc("train", *tiny(phantoms, tmp_path / name), *frozen, *more)
        return computed.count(16)  # Grad-CAM and the trial run use smaller batches

    cold = train("cold", "first")
    train("smaller", "second", "data.pairs=16")
    # The smaller run has scored its undrawn slices too.
    assert (cold, train("warm", "second")) == (48 // 16, 0)
    assert outcome(tmp_path / "warm") == outcome(tmp_path / "cold")

    # Augmentation that moves nothing takes the path without the cache.
    still = [f"train.augmentation.{key}=0" for key in ("rotate", "shift", "zoom")]
    train("direct", "first", "train.augment=true", *still)
    direct, cached = (table(tmp_path / n / "predictions.csv") for n in ("direct", "cold"))
    assert direct["probability_control"].to_numpy() == pytest.approx(
        cached["probability_control"], abs=1e-3
    )


def test_a_timm_backbone_trains(phantoms, tmp_path):
    overrides = with_model(tiny(phantoms, tmp_path), "timm")
    gepoc("train", *overrides, "model.name=test_resnet", "model.weights=none", "train.epochs=1")
    assert results(tmp_path)["model"] == "test_resnet"
    assert results(tmp_path)["finished"]


@pytest.mark.parametrize(("name", "is_another"), [("resnet18", False), ("resnet34", True)])
def test_a_deeper_networks_file_is_not_taken_for_ours_unnoticed(phantoms, name, is_another):
    save_file(timm.create_model(name).state_dict(), "start.safetensors")
    quick = ["model.weights=start.safetensors", "model.freeze=features", "train.augment=false"]
    gepoc("train", *with_model(tiny(phantoms, "run"), "timm"), *quick, "train.epochs=1")
    warnings = " ".join(results(Path("run"))["warnings"])
    assert ("16 more layers" in warnings) == is_another and "at random" not in warnings


def test_one_random_layer_that_is_not_the_last_is_named(phantoms):
    state = small_state(classes=2) | {"block1.0.weight": torch.zeros(4, 1, 3, 3)}  # takes grey
    save_file(state, "grey.safetensors")
    gepoc("train", *tiny(phantoms, "run"), "model.weights=grey.safetensors", "train.epochs=1")
    assert "started at random: block1.0." in " ".join(results(Path("run"))["warnings"])
