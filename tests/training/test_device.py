from unittest.mock import Mock

import numpy as np
import pytest
import torch

import gepoc as package
from gepoc.models import processor
from gepoc.training import trainer
from gepoc.training.device import choose_precision
from gepoc.training.inputs import Inputs
from gepoc.training.trainer import Trainer
from tests.support import failure, gepoc, outcome, results, table, tiny, with_model


@pytest.mark.parametrize(
    ("major", "dtype"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]
)
def test_precision_follows_the_card(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    assert choose_precision("auto", torch.device("cuda", 0)) == dtype


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_much_as_full_precision(
    phantoms, reference_run, tmp_path, precision
):
    gepoc("train", *tiny(phantoms, tmp_path), f"train.precision={precision}")
    mixed, full = (results(run)["folds"][0] for run in (tmp_path, reference_run))
    assert mixed["precision"] == precision
    assert mixed["history"] != full["history"]
    assert mixed["history"][-1]["training_loss"] < mixed["history"][0]["training_loss"]


def test_slices_keep_all_sixteen_bits():
    inputs = Inputs(np.array([[0], [1], [32768], [65535]], np.uint16), torch.device("cpu"))
    values = inputs[inputs.place(np.arange(4))].flatten() * 65535
    assert values.round().tolist() == [0, 1, 32768, 65535]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (torch.OutOfMemoryError(), "train.batch_size"),
        (torch.AcceleratorError("CUDA error: out of memory"), "train.batch_size"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "train.batch_size"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "train.batch_size"),
        (RuntimeError("CUDA error: no kernel image is available for execution"), "CUDA 12.6"),
    ],
)
def test_a_failing_gpu_gets_advice(phantoms, monkeypatch, capsys, error, advice):
    monkeypatch.setattr(Trainer, "fit", Mock(side_effect=error))
    assert advice in failure(capsys, "train", *tiny(phantoms))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "option", ["train.precision=auto", "train.precision=float16", "compute.compile=true"]
)
def test_cuda_trains_and_agrees_with_the_cpu(phantoms, tmp_path, option):
    gepoc("train", *tiny(phantoms, tmp_path), "device=cuda", option)
    history = results(tmp_path)["folds"][0]["history"]
    assert history[-1]["training_loss"] < history[0]["training_loss"]
    on_gpu, on_cpu = (package.predict(tmp_path, phantoms, d).slices for d in ("cuda", "cpu"))
    assert on_gpu["probability_control"].to_numpy() == pytest.approx(
        on_cpu["probability_control"], abs=0.01
    )


@pytest.mark.gpu
def test_alexnet_repeats_in_deterministic_mode_and_fits_a_5_gb_card(phantoms, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    for name in ("first", "second"):
        gepoc(
            "train",
            *with_model(tiny(phantoms, tmp_path / name), "alexnet"),
            *("model.weights=none", "data.size=227", "train.batch_size=32"),
            *("train.learning_rate=1e-4", "device=cuda", "compute.deterministic=true"),
        )
    assert outcome(tmp_path / "first") == outcome(tmp_path / "second")
    assert len(table(tmp_path / "first" / "predictions.csv")) == 48
    assert torch.cuda.max_memory_reserved() < 4e9
    assert torch.cuda.memory_allocated() < 2e8  # a sweep's next job gets the card back


def test_a_cpu_with_bfloat16_uses_it_for_heavy_networks_in_new_runs(
    phantoms, tmp_path, monkeypatch
):
    def precisions(name, *more):
        gepoc("train", *tiny(phantoms, tmp_path / name), "train.epochs=1", *more)
        return {fold["precision"] for fold in results(tmp_path / name)["folds"]}

    assert precisions("begun", "stopping=predictive", "stopping.max_width=0.999") == {"float32"}
    assert len(results(tmp_path / "begun")["folds"]) < 4
    monkeypatch.setattr(processor, "has_fast_bfloat16", lambda: True)
    assert precisions("light") == {"float32"}
    monkeypatch.setattr(trainer, "HEAVY_PARAMETERS", 0)
    assert (precisions("heavy"), precisions("begun")) == ({"bfloat16"}, {"float32"})
