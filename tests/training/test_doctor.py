import re

import pytest

from gepoc.training.checkpoints import Checkpoints
from gepoc.training.objective import CrossEntropy
from tests.support import failure, gepoc

QUICK = ["model=small_cnn", "model.widths=[4,8]", "data.size=32", "train.learning_rate=1e-3"]


def test_doctor_passes_on_a_sound_device(capsys):
    gepoc("doctor", *QUICK, "device=cpu", "train.precision=bfloat16")
    printed = capsys.readouterr().out
    assert re.search(r"torch \d.*\nDevice: the CPU", printed)
    assert re.findall(r"^ok +(\w+(?:, \w+)?)", printed, re.MULTILINE) == [
        *("CPU", "cpu, float32", "cpu, bfloat16", "Speed", "Resuming")
    ]
    assert re.search(r"[\d,]+ slices per second", printed)
    assert "no GPU was checked" in printed


def test_doctor_does_not_condemn_float16_for_a_skipped_step():
    large_gradients = ["model=timm", "model.name=test_resnet", "model.weights=none", "data.size=32"]
    gepoc("doctor", *large_gradients, "device=cpu", "train.precision=float16")


def test_doctor_fails_when_the_device_computes_other_losses(monkeypatch, capsys):
    calls, loss = [], CrossEntropy.loss

    def wrong_after_the_reference(self, logits, labels):
        calls.append(None)
        return loss(self, logits * (1 if len(calls) <= 8 else 0.5), labels)

    monkeypatch.setattr(CrossEntropy, "loss", wrong_after_the_reference)
    assert failure(capsys, "doctor", *QUICK, "device=cpu").endswith("It failed: cpu, float32")


def test_doctor_fails_when_a_checkpoint_loses_the_optimiser(monkeypatch, capsys):
    restore = Checkpoints.restore

    def without_adam(self, live):
        return restore(self, {name: each for name, each in live.items() if "adam" not in name})

    monkeypatch.setattr(Checkpoints, "restore", without_adam)
    assert failure(capsys, "doctor", *QUICK, "device=cpu").endswith("It failed: Resuming")


@pytest.mark.gpu
@pytest.mark.parametrize("option", ["train.precision=float16", "compute.deterministic=true"])
def test_doctor_passes_on_the_card(option):
    gepoc("doctor", "device=cuda", option)
