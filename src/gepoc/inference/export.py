"""Writes a finished run's model as ONNX."""

import json
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from gepoc.data.formats.reader import Units
from gepoc.errors import GepocError
from gepoc.inference.final_model import TrainedModel
from gepoc.io.files import PARTIAL_SUFFIX, clear_partial, write_json
from gepoc.models.scans import Bags
from gepoc.results.exports import note_export


class _Ensemble(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.priors = nn.Buffer(torch.tensor(model.about.decision.priors))
        self.members = nn.ModuleList(
            model.load_member(model.new_network(), member) for member in model.about.members
        )
        self._by_scan = model.about.preprocessing.by_scan

    def forward(self, images: Tensor) -> Tensor:
        networks: Any = list(self.members)
        # The members' frozen layers are equal, so only the first one's go into the file.
        features = networks[0].run_frozen(
            Bags([images], [images.shape[0]]) if self._by_scan else images
        )
        if self._by_scan:
            features = features._replace(chunks=list(features.chunks))
        output = torch.stack([each.run_trained(features).softmax(1) for each in networks]).mean(0)
        return nn.functional.normalize(output * self.priors, p=1, dim=1)


def export(model: TrainedModel, path: Path) -> None:
    """Write the model to `path`, and its preprocessing into it and into a .json beside it."""
    try:
        import onnxscript  # noqa: F401
    except ModuleNotFoundError as error:
        raise GepocError(f"export needs gepoc's [onnx] extra ({error})") from error
    preprocessing = model.about.preprocessing
    about: dict[str, Any] = {
        "classes": list(model.about.classes),
        "size": preprocessing.size,
        "windows": [{"level": level, "width": width} for level, width in preprocessing.windows],
        "input": (
            "float32 (batch, windows, size, size): Hounsfield units mapped from level - width/2 "
            "... level + width/2 to 0 ... 1 and clipped, padded with air (-1000 HU) to a "
            "square in millimetres, then resized. Pictures are padded with black"
        ),
        "plane": model.about.plane,
        "sample": preprocessing.unit,
        "context": preprocessing.context,
        "output": "(batch, classes) probabilities",
        **model.about.model_dump(include={"run", "model", "decision"}),
        "prediction": (
            "The class with the highest probability / prior. With a threshold, the background "
            "unless the other classes' probabilities together reach it. For a patient, the same "
            "with the patient_score (mean or max) of the slices and the patient_threshold"
        ),
    }
    if Units.HOUNSFIELD not in model.about.units:
        about["input"] = (
            "float32 (batch, windows, size, size): pictures in the window that the training "
            "pictures were saved in, which need not be `windows`, from black at 0 to white at 1, "
            "padded with black to a square, then resized"
        )
    if preprocessing.context:
        about["input"] += (
            ". The three channels are the slice `context` positions toward the feet, the slice "
            "itself and that toward the head; a scan's ends stand in for what is beyond them"
        )
    if preprocessing.by_scan:
        about["output"] = "(1, classes) probabilities of the scan whose slices are the batch"
    example = torch.zeros(2, preprocessing.input_channels, preprocessing.size, preprocessing.size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on its own internals
        program = torch.onnx.export(
            _Ensemble(model).eval(),
            (example,),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["gepoc"] = json.dumps(about)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths

    # Past 2 GB the weights go into a second file, which the first one names.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch_name = f".{path.name}-"
    clear_partial(path.parent, scratch_name)  # of a killed export to the same place
    with TemporaryDirectory(PARTIAL_SUFFIX, scratch_name, path.parent) as scratch:
        program.save(Path(scratch) / path.name)
        for written in sorted(Path(scratch).iterdir(), reverse=True):
            written.replace(path.with_name(written.name))
    write_json(description := path.with_name(f"{path.name}.json"), about | {"outdated": False})
    note_export(model.path, description)
