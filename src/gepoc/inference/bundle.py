"""A model as one file to hand over: a zip of its manifest, its card and its safetensors."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import torch

from gepoc.errors import GepocError
from gepoc.inference.description import Description
from gepoc.inference.final_model import FROZEN, TrainedModel
from gepoc.io.files import atomic
from gepoc.models.network import Network
from gepoc.models.tensors import Tensors
from gepoc.models.trust import refuse_untrusted, why_untrusted
from gepoc.store.document import Document
from gepoc.store.rescoring import CPU_TOLERANCE
from gepoc.training.device import versions

log = logging.getLogger(__name__)

MANIFEST, CARD = "manifest.json", "README.md"


class _Manifest(Document):
    kind = "bundle"

    about: Description
    warnings: list[str]
    # By these, another machine knows whether it has built the same network.
    code: str
    pattern_logits: list[float]
    versions: dict[str, str]


def write_bundle(model: TrainedModel, card: str, path: Path) -> None:
    if path.exists():
        _refuse_to_replace(path, model.about)
    network = _first_member(model)
    manifest = _Manifest(
        about=model.about,
        warnings=model.warnings,
        code=network.code,
        pattern_logits=_pattern_logits(network, model.about),
        versions=versions(),
    )
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        with TemporaryDirectory() as folder:
            manifest.write(Path(folder, MANIFEST))
            archive.writestr(MANIFEST, Path(folder, MANIFEST).read_bytes())
        archive.writestr(CARD, card)
        for name in [FROZEN] * bool(network.frozen_stages) + model.about.members:
            archive.writestr(_entry(name), safetensors.torch.save(dict(model.weights(name))))
    if reason := why_untrusted(model.about.network):
        log.warning(
            "Opening the bundle will need --trust: it names %s. It holds the network's arguments "
            "as you gave them, and none of its code",
            reason,
        )


def read_bundle(path: Path, trust: bool) -> TrainedModel:
    manifest = _read_manifest(path)
    if not trust:
        refuse_untrusted(manifest.about.network, path)
    written = path.stat().st_mtime_ns

    def weights(name: str) -> Tensors:
        with _opened(path) as archive:
            if path.stat().st_mtime_ns != written:  # they would be another model's
                raise GepocError(f"{path} was replaced while it was in use")
            return safetensors.torch.load(archive.read(_entry(name)))

    model = TrainedModel(path, manifest.about, weights, manifest.warnings, cohort=None)
    return replace(model, warnings=model.warnings + _check_network(model, manifest))


def _read_manifest(path: Path) -> _Manifest:
    with _opened(path) as archive:
        return _Manifest.read(zipfile.Path(archive, MANIFEST))  # type: ignore[arg-type]


def _entry(name: str) -> str:
    return f"weights/{name}.safetensors"


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Reading an entry checks its CRC. Nothing is extracted to disk."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except (
            zipfile.BadZipFile,
            zlib.error,
            safetensors.SafetensorError,
            KeyError,
            EOFError,
            OSError,
            RuntimeError,  # the header names an unknown compression, or a password
            UnicodeError,
        ) as error:
            raise GepocError(
                f"{path} is damaged, cut short or no bundle ({error}). Copy it again, or write it "
                "with `gepoc export RUN --bundle FILE`"
            ) from error


def _refuse_to_replace(path: Path, about: Description) -> None:
    """Unless it is an earlier bundle of this run. Another may be the last copy of its weights."""
    try:
        earlier = _read_manifest(path).about
    except (GepocError, OSError):
        raise GepocError(f"{path} exists, and is no bundle. Choose another file") from None
    if earlier.run != about.run:
        raise GepocError(f"{path} is the bundle of another run. Choose another file, or delete it")


def _check_network(model: TrainedModel, manifest: _Manifest) -> list[str]:
    """Other code or another library may take the same weights and compute something else."""
    network, title = _first_member(model), model.about.network.title
    now, then = _pattern_logits(network, model.about), manifest.pattern_logits
    if not np.allclose(now, then, CPU_TOLERANCE, CPU_TOLERANCE):
        used = ", ".join(f"{name} {number}" for name, number in manifest.versions.items())
        raise GepocError(
            f"{title} gives other scores here than where {model.path} was written: its code has "
            f"changed. Use the code that it had there, with {used}"
        )
    if network.code == manifest.code:
        return []
    return [f"The code of {title} has changed. On one test pattern it still gives the same scores."]


def _first_member(model: TrainedModel) -> Network:
    return model.load_member(model.new_network(), model.about.members[0])


@torch.no_grad()
def _pattern_logits(network: Network, about: Description) -> list[float]:
    """For an image that is of no patient, and the same on every machine."""
    channels, size = about.preprocessing.input_channels, about.preprocessing.size
    pattern = (torch.arange(channels * size * size) ** 2 % 251 / 250).view(1, channels, size, size)
    with torch.random.fork_rng(devices=[]):  # a network may draw random numbers even in testing
        torch.default_generator.manual_seed(0)
        return network(pattern)[0].tolist()
