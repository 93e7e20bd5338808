import copy

import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.models import alexnet
from torchvision.transforms.functional import normalize

from gepoc.config.compose import load
from gepoc.config.training import AugmentationSettings
from gepoc.models.dense import run_dense
from gepoc.models.network import Network
from gepoc.models.saliency import grad_cam
from gepoc.models.winograd import WinogradConv2d, use_winograd
from gepoc.training.augment import draw_transforms, warp


@pytest.fixture(autouse=True, scope="module")
def own_kernels_on_any_processor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
        yield


def build(*overrides):
    return Network(load(["model.weights=none", *overrides]).model, classes=2)


@pytest.mark.parametrize(("channels", "size"), [(1, 227), (3, 227), (1, 96)])
def test_the_rewritten_alexnet_equals_torchvisions(channels, size):
    ours = build().double().move_to(torch.device("cpu"))
    theirs = alexnet(num_classes=2).double()
    theirs.load_state_dict(ours.backbone.state_dict())
    images = torch.rand(2, channels, size, size, generator=torch.manual_seed(0)).double()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).tolist()

    outputs = []
    for network, batch in (
        (ours, images),
        (theirs, normalize(images.expand(-1, 3, -1, -1), mean, std)),
    ):
        torch.manual_seed(1)  # the same dropout
        outputs.append(network(batch))
        outputs[-1].square().sum().backward()

    torch.testing.assert_close(*outputs, rtol=1e-9, atol=1e-12)
    for mine, reference in zip(ours.backbone.parameters(), theirs.parameters(), strict=True):
        assert (mine.grad - reference.grad).abs().max() < 1e-9 * reference.grad.abs().max()


@pytest.mark.parametrize(
    ("level", "has_bfloat16", "is_direct"),
    [
        ("DEFAULT", False, True),
        ("AVX2", False, False),
        ("AVX2", True, False),  # a newer one under ATEN_CPU_CAPABILITY
        ("AVX512", False, False),
        ("AVX512", True, True),
    ],
)
def test_the_convolution_follows_the_processor(monkeypatch, level, has_bfloat16, is_direct):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: level)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    direct, maps = torch.nn.Conv2d(64, 64, 3, padding=1), torch.randn(2, 64, 13, 13)
    use_winograd(ours := copy.deepcopy(direct))
    assert ours(maps).equal(direct(maps)) == is_direct


@pytest.mark.parametrize("level", ["AVX2", "AVX512"])
@given(st.integers(0, 40))
def test_dense_layers_take_batches_of_any_size(level, batch):
    torch.manual_seed(batch)
    layer, values = torch.nn.Linear(192, 128), torch.randn(batch, 192, requires_grad=True)
    direction = torch.randn(batch, 128).relu()

    def with_gradients(output):
        return output, *torch.autograd.grad(output, (values, *layer.parameters()), direction)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: level)
        patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        found = with_gradients(run_dense(layer, values))
    torch.testing.assert_close(found, with_gradients(layer(values)))


@settings(max_examples=15)
@given(st.sampled_from([3, 5]), st.integers(1, 66), st.integers(1, 3), st.booleans())
def test_winograd_convolution_stays_accurate_in_float32(kernel, size, batch, bias):
    torch.manual_seed(size)
    direct = torch.nn.Conv2d(128, 136, kernel, padding=kernel // 2, bias=bias)
    use_winograd(ours := copy.deepcopy(direct))
    maps = torch.randn(batch, 128, size, size, requires_grad=True)
    direction = torch.randn(batch, 136, size, size)

    def with_gradients(conv):
        output = conv(maps)
        return output, *torch.autograd.grad(output, (maps, *conv.parameters()), direction)

    found, expected = with_gradients(ours), with_gradients(direct)
    assert found[0].equal(expected[0]) != (7 <= size <= 64)
    for mine, reference in zip(found, expected, strict=True):
        assert (mine - reference).abs().max() < 1e-4 * reference.abs().max()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2},
        {"padding": 0},
        {"padding": "same"},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 5)},
    ],
)
@pytest.mark.parametrize("shape", [(2, 64, 9, 9), (2, 64, 9, 12), (64, 9, 9), (0, 64, 9, 9)])
def test_winograd_changes_the_function_of_no_convolution(options, shape):
    direct = torch.nn.Conv2d(64, 64, **{"kernel_size": 3, "padding": 1} | options).double()
    use_winograd(ours := copy.deepcopy(direct))
    maps = torch.rand(shape, dtype=torch.float64)
    torch.testing.assert_close(ours(maps), direct(maps))


def test_a_resnet_with_winograd_equals_timms():
    ours = build("model=timm").double().move_to(torch.device("cpu"))
    theirs = timm.create_model("resnet18", num_classes=2).double()
    for parameter in ours.parameters():  # timm starts each block's last scale at zero
        parameter.data += parameter.ndim == 1
    theirs.load_state_dict(ours.backbone.state_dict())
    images = torch.rand(2, 3, 112, 112, dtype=torch.float64)

    outputs = ours(images), theirs(ours.normalise(images))
    for output in outputs:
        output.square().sum().backward()

    assert sum(isinstance(layer, WinogradConv2d) for layer in ours.modules()) == 13
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (ours, theirs)))


def test_freezing_a_timm_backbone_keeps_its_function_and_batch_statistics():
    whole, frozen = build("model=timm").eval(), build("model=timm", "model.freeze=features")
    images = torch.rand(2, 1, 64, 64)
    before = copy.deepcopy(frozen.state(frozen=True))

    torch.testing.assert_close(frozen.train()(images), whole(images))
    torch.testing.assert_close(frozen.state(frozen=True), before)
    assert list(frozen.state(frozen=False)) == ["fc.weight", "fc.bias"]


def test_grad_cam_marks_what_the_prediction_rests_on():
    network = build("model=small_cnn", "model.widths=[1,1]", "data.size=32")
    with torch.no_grad():  # a detector of brightness, anywhere
        for block in network.backbone[:2]:
            block[0].weight.fill_(0.1)
        network.backbone.head[-1].weight[:] = torch.tensor([[-1.0], [1.0]])
    image = torch.zeros(1, 1, 32, 32)
    image[..., 2:10, 22:30] = 1

    (heat,) = grad_cam(network, image, network.eval()(image).argmax(1).numpy())
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < 3 and column > 4
    assert heat[4:].max() == 0


def test_a_recurrent_network_gets_no_map_since_a_card_could_not_give_one():
    network = build("model=timm", "model.name=sequencer2d_s", "+model.layers=[1,1,1,1]")
    assert grad_cam(network, torch.rand(1, 1, 56, 56), np.array([1])).shape == (1, 0, 0)


@given(st.integers(0, 2**32))
def test_augmentation_stays_within_its_limits(seed):
    limits = AugmentationSettings(rotate=10, shift=0.05, zoom=0.1, flip=False)
    transforms = draw_transforms(20, limits, np.random.default_rng(seed))
    scale = np.sqrt(np.linalg.det(transforms[:, :, :2]))  # not a number if mirrored
    assert np.all(np.abs(1 / scale - 1) <= 0.1001)
    assert np.all(np.abs(np.degrees(np.arcsin(transforms[:, 1, 0] / scale))) <= 10.001)
    assert np.all(np.abs(transforms[:, :, 2]) / 2 <= 0.0501)


def test_augmentation_with_no_room_changes_nothing_but_the_side():
    limits = AugmentationSettings(rotate=0, shift=0, zoom=0, flip=True)
    images = torch.rand(16, 1, 9, 9)
    warped = warp(images, torch.tensor(draw_transforms(16, limits, np.random.default_rng(0))))
    same, mirrored = (
        torch.isclose(warped, x, atol=1e-5).flatten(1).all(1) for x in (images, images.flip(3))
    )
    assert (same ^ mirrored).all()
    assert same.any() and mirrored.any()


@given(st.integers(0, 2**32), st.integers(2, 40))
def test_warping_equals_pytorchs_own_sampling_grid(seed, size):
    limits = AugmentationSettings(rotate=40, shift=0.2, zoom=0.3, flip=True)
    transforms = torch.tensor(draw_transforms(4, limits, np.random.default_rng(seed)))
    images = torch.rand(4, 3, size, size, generator=torch.manual_seed(seed))
    grid = F.affine_grid(transforms, images.shape, align_corners=False)
    expected = F.grid_sample(images, grid, align_corners=False)
    torch.testing.assert_close(warp(images, transforms), expected, rtol=0, atol=2e-5)
