"""A whole fold, as a card would run it: steps, validation, checkpoints, tests and saliency."""

import pytest
import torch

import gepoc
from gepoc.config.compose import load
from gepoc.inference import final_model
from gepoc.study.fold_runner import FoldRunner
from gepoc.study.opening import open_run
from gepoc.training import fit_state, inputs
from gepoc.training.events import EpochEnded, FitStarted, StepEnded, ignore
from tests.support import tiny, with_model
from tests.training.strict_device import META, MixedDevices, StrictDevice

MODELS = {
    "alexnet": ["data.size=227"],
    "small_cnn": [],
    "timm": ["model.name=test_resnet"],
}


class Interrupted(Exception):
    pass


@pytest.fixture(autouse=True)
def data_fits_on_the_device(monkeypatch):
    monkeypatch.setattr(inputs, "free_memory", lambda _: 2**40)


@pytest.fixture
def opened(phantoms, tmp_path):
    def open_with(model, *more):
        overrides = [*with_model(tiny(phantoms, tmp_path), model), *MODELS[model]]
        return open_run(load([*overrides, "model.weights=none", "train.epochs=2", *more]), tmp_path)

    return open_with


def run_a_fold(candidate):
    with StrictDevice():
        FoldRunner(candidate.run, candidate.network, META).complete(candidate.run.tasks[0], ignore)


@pytest.mark.parametrize("model", MODELS)
def test_a_fold_with_a_resume_keeps_every_tensor_on_the_device(opened, model):
    events = []

    def interrupt_in_second_step(event):
        events.append(event)
        if events.count(StepEnded()) == 2:
            raise Interrupted

    # Else each checkpoint of AlexNet would write 900 MB.
    frozen = ["model.freeze=fc7"] if model == "alexnet" else []
    with opened(model, "compute.checkpoint_seconds=0", *frozen) as candidate, StrictDevice():
        runner, task = FoldRunner(candidate.run, candidate.network, META), candidate.run.tasks[0]
        with pytest.raises(Interrupted):
            runner.complete(task, interrupt_in_second_step)
        runner.complete(task, events.append)
        candidate.run.accept(task)
        record = candidate.run.record(task)

    assert [event.steps_done for event in events if isinstance(event, FitStarted)] == [0, 1]
    assert len(record.test.rows) == 12
    assert record.mistakes.heat.size


@pytest.mark.parametrize("model", MODELS)
def test_every_layer_trains_on_the_device_and_no_step_waits_for_it(opened, model):
    reads = []

    def note_reads(event):
        reads.append(strict.reads)
        if isinstance(event, EpochEnded):
            raise Interrupted

    with opened(model) as candidate, StrictDevice() as strict:
        runner = FoldRunner(candidate.run, candidate.network, META)
        with pytest.raises(Interrupted):
            runner.complete(candidate.run.tasks[0], note_reads)

    start, *steps, validated = reads
    assert steps == [start] * 3 and validated > start
    assert {"grid_sampler_2d", "convolution_backward", "_fused_adam_"} <= strict.operations


@pytest.mark.parametrize("setting", ["model.freeze=block1", "data.window=[lung,bone,brain]"])
def test_other_inputs_reach_the_device_too(opened, setting):
    with opened("small_cnn", setting, "train.augment=false") as candidate:
        run_a_fold(candidate)
        assert candidate.run.is_complete(candidate.run.tasks[0])


def test_data_too_large_for_the_device_streams_from_the_host(opened, monkeypatch):
    monkeypatch.setattr(inputs, "free_memory", lambda _: 0)
    with opened("small_cnn") as candidate:
        run_a_fold(candidate)
        assert candidate.run.is_complete(candidate.run.tasks[0])


def test_predict_keeps_every_tensor_on_the_device(phantoms, reference_run, monkeypatch):
    monkeypatch.setattr(final_model, "choose_device", lambda _: META)
    with StrictDevice() as strict:
        assert len(gepoc.predict(reference_run, phantoms).slices) == 48
    assert "convolution" in strict.operations


def test_a_planted_host_weight_is_caught(opened):
    # Plain meta tensors would let this one through.
    with opened("small_cnn") as candidate:
        on_host = torch.ones(2, 2)
        candidate.network.backbone.head[-1].register_forward_hook(
            lambda module, given, logits: torch.nn.functional.linear(logits, on_host)
        )
        with pytest.raises(MixedDevices):
            run_a_fold(candidate)


def test_a_planted_host_optimiser_state_is_caught(opened, monkeypatch):
    adam = fit_state._adam

    def with_one_moment_on_the_host(*arguments):
        optimiser, moments = adam(*arguments)
        state = list(optimiser.state.values())[-1]
        state["exp_avg"] = torch.zeros(state["exp_avg"].shape)
        return optimiser, moments

    monkeypatch.setattr(fit_state, "_adam", with_one_moment_on_the_host)
    with opened("small_cnn") as candidate, pytest.raises(MixedDevices, match="adam"):
        run_a_fold(candidate)
