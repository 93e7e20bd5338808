"""timm's and torchvision's networks are the ones that their own loaders give."""

import re
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torchvision.models.vision_transformer import interpolate_embeddings

import gepoc as package
from gepoc.config.compose import load
from gepoc.data.preprocessing import Preprocessing
from gepoc.models.building import build_network
from gepoc.models.weights import load_starting_weights
from tests.support import failure, gepoc, outcome, results, tiny, with_model
from tests.training.earlier_runs import forget_code

FROZEN = ["model.weights=none", "model.freeze=features", "train.augment=false", "cv.folds=3"]
# At a size that leaves more than one place to pool over.
CONVNEXT = [*FROZEN, "model.name=test_convnext", "data.size=64"]


def started(size, *overrides):
    config = load(["model.weights=w.pth", *overrides])
    network = build_network(
        config.model, 2, 0, Preprocessing.of(config.data).model_copy(update={"size": size})
    )
    return network.eval(), load_starting_weights(network, network.settings)


def features(network, head, images):
    """What reaches its last layer."""
    seen = []
    head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        network.eval()(images)
    return seen[0]


def as_torchvision_loads(name, monkeypatch):
    weights = torchvision.models.get_model_weights(name)["IMAGENET1K_V1"]
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: torch.load("w.pth"))
    return torchvision.models.get_model(name, weights=weights)


def test_cached_features_are_those_of_the_pooling_asked_for(phantoms, tmp_path):
    def train(name, cache, pool):
        overrides = [*with_model(tiny(phantoms, tmp_path / name), "timm"), *CONVNEXT]
        gepoc("train", *overrides, f"+model.global_pool={pool}", f"cache_dir={tmp_path / cache}")
        return outcome(tmp_path / name)

    assert train("avg", "shared", "avg") != train("max", "shared", "max")
    assert outcome(tmp_path / "max") == train("alone", "empty", "max")


def test_an_earlier_run_on_another_poolings_features_is_found_out(phantoms, tmp_path, capsys):
    overrides = [*with_model(tiny(phantoms, tmp_path), "timm"), *CONVNEXT]
    gepoc("train", *overrides, "+model.global_pool=avg")
    forget_code(tmp_path)
    manifest = tmp_path / "run.json"
    right = manifest.read_text()
    manifest.write_text(right.replace('"avg"', '"max"'))
    assert "cached features" in failure(capsys, "train", *overrides, "+model.global_pool=max")
    assert "cached features" in failure(capsys, "predict", tmp_path, phantoms)

    manifest.write_text(right)
    gepoc("train", *overrides, "+model.global_pool=avg")
    assert "resuming after fold 3" in capsys.readouterr().out


def test_mobilenet_can_be_frozen(phantoms, tmp_path):
    overrides = with_model(tiny(phantoms, tmp_path), "timm")
    gepoc("train", *overrides, *FROZEN, "model.name=mobilenetv3_small_050")
    weights = results(tmp_path)["weights"]
    assert set(weights["random"]) - set(weights["frozen"]) == {"classifier"}


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize(
    ("name", "head", "size"),
    [("densenet121", "classifier", 32), ("googlenet", "fc", 32), ("inception_v3", "fc", 75)],
)
def test_torchvisions_files_load_as_in_torchvision(monkeypatch, name, head, size):
    options = {} if name == "densenet121" else {"init_weights": False}
    state = torchvision.models.get_model(name, **options).state_dict()
    state = {key: t for key, t in state.items() if "num_batches" not in key}
    published = {re.sub(r"(layer\d+\.(norm|conv))", r"\1.", key): t for key, t in state.items()}
    torch.save(published, "w.pth")

    ours, weights = started(size, f"model._target_=torchvision.models.{name}")
    theirs, images = as_torchvision_loads(name, monkeypatch), torch.rand(2, 1, size, size)
    assert weights.random == [head]
    # In double precision, since Winograd's convolution rounds otherwise than theirs.
    ours, theirs, images = ours.double(), theirs.double(), images.double()
    torch.testing.assert_close(
        features(ours, getattr(ours.backbone, head), images),
        features(theirs, getattr(theirs, head), ours.normalise(images)),
        rtol=1e-7,
        atol=0,
    )
    assert ours.train()(images).shape == (2, 2)


def test_auxiliary_heads_are_refused_before_training(phantoms, capsys):
    model = ["model._target_=torchvision.models.googlenet", "model.weights=none"]
    overrides = [*with_model(tiny(phantoms), "alexnet"), *model, "+model.init_weights=false"]
    assert "aux_logits=false" in failure(capsys, "train", *overrides, "+model.aux_logits=true")


def test_torchvisions_transformer_follows_the_image_size():
    with torch.device("meta"):
        shapes = torchvision.models.vit_b_32().state_dict()
    state = {
        key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): (
            torch.rand(t.shape[-1]).expand(t.shape)  # a small file
        )
        for key, t in shapes.items()
    }
    state["encoder.pos_embedding"] = torch.rand(1, 50, 768)
    torch.save(state, "w.pth")
    network, weights = started(64, "model._target_=torchvision.models.vit_b_32")
    assert weights.random == ["heads.head"]
    expected = interpolate_embeddings(64, 32, state)["encoder.pos_embedding"]
    assert network.backbone.encoder.pos_embedding.equal(expected)


def test_weights_with_their_own_normalisation_get_it():
    model = "model._target_=torchvision.models.efficientnet_v2_l"
    config = load([model, "model.weights=w.pth", "data.size=32"])
    network = build_network(config.model, 2, 0, Preprocessing.of(config.data))
    assert network.normalise(torch.ones(1, 1, 1, 1)).flatten().tolist() == [1, 1, 1]


def test_dinov2_from_a_file_is_as_timm_loads_it(phantoms, tmp_path):
    name, small = "vit_small_patch14_dinov2", {"depth": 1, "embed_dim": 12}
    torch.save(timm.create_model(name, **small).state_dict(), "w.pth")
    theirs = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"file": "w.pth"}, img_size=28, **small
    )
    model = [f"model.name={name}", *(f"+model.{key}={value}" for key, value in small.items())]

    ours, weights = started(28, "model=timm", *model)
    assert weights.random == ["head"]
    state = ours.backbone.state_dict()
    assert all(state[key].equal(tensor) for key, tensor in theirs.state_dict().items())

    overrides = [*with_model(tiny(phantoms), "timm"), *model, "model.weights=w.pth", "data.size=28"]
    gepoc("train", *overrides, "train.epochs=1")
    gepoc("train", *overrides, "train.epochs=1", "+model.img_size=28")
    (run,) = Path("runs").iterdir()
    assert len(package.predict(run, phantoms).slices) == 48


def test_layers_that_timm_did_not_find_are_still_named():
    state = timm.create_model("test_vit").state_dict()
    torch.save({key: t for key, t in state.items() if "blocks.1.attn.qkv" not in key}, "w.pth")
    _, weights = started(32, "model=timm", "model.name=test_vit")
    assert weights.random == ["blocks.1.attn.qkv", "head"]
