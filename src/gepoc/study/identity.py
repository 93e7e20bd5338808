"""What makes a run that run: its data, its starting weights and the settings that shape results.

Paths, the device, the executor and the stop rule are left out, as they change no fold's result.
"""

import re
from pathlib import Path
from typing import Any

from gepoc.config.base import flatten
from gepoc.config.schema import Config
from gepoc.data.cohort.cohort import Cohort, patient_numbers
from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.models.network import Network
from gepoc.models.tensors import tensor_digest
from gepoc.models.weights import StartingWeights
from gepoc.store import layout
from gepoc.store.migrations import first_released_name

FINGERPRINTS = "fingerprints"


def identify(
    config: Config, cohort: Cohort, network: Network, weights: StartingWeights
) -> dict[str, Any]:
    chosen: Any = {
        "seed": True,
        "cv": True,
        "train": True,
        "model": True,
        "data": {"pairs", "window", "size"},
    }
    settings = flatten(config.model_dump(mode="json", include=chosen))
    del settings["model.weights"]  # a path; the fingerprint stands for it
    settings["model._target_"] = first_released_name(config.model.target)
    slices = cohort.slices
    shapes = {name: list(tensor.shape) for name, tensor in network.backbone.state_dict().items()}
    return {
        "settings": settings | {"classes": list(cohort.classes)},
        FINGERPRINTS: {
            "images": digest(sorted(slices["digest"])),
            "labels": digest(sorted(zip(slices["digest"], slices["label"], strict=True))),
            # In row order, which the records refer to.
            "splits": digest(
                [
                    slices[["digest", "part"]].to_numpy().tolist(),
                    patient_numbers(slices).tolist(),
                ]
            ),
            "layers": digest(shapes),
            "starting weights": digest([weights.digest, tensor_digest(network.state(frozen=True))]),
        },
    }


def folder_name(config: Config, identity: dict[str, Any]) -> str:
    data = "demo" if config.data.root is None else config.data.name
    size = f"-pairs{config.data.pairs}" if config.data.pairs else ""
    readable = re.sub(r"[^\w.-]+", "_", f"{data}-{config.model.title}{size}")
    return f"{readable}-{digest(identity)[:8]}"


def check_folder_is_ours(folder: Path, identity: dict[str, Any]) -> None:
    """Refuse a folder that holds another run, or files that this run would overwrite."""
    if not (folder / layout.MANIFEST).exists():
        layout.refuse_to_overwrite(folder, layout.RESERVED)
        return
    stored = layout.read_stored(folder / layout.MANIFEST)["identity"]
    old, new = stored["settings"], identity["settings"]
    differences = [
        f"{key}: {old.get(key)} there, {new.get(key)} now"
        for key in old | new
        if old.get(key) != new.get(key)
    ] + [
        f"the {name} differ"
        for name, fingerprint in identity[FINGERPRINTS].items()
        if stored[FINGERPRINTS][name] != fingerprint
    ]
    if differences:
        listed = "".join(f"\n  {difference}" for difference in differences)
        raise GepocError(
            f"{folder} holds a different run:{listed}\n"
            "Undo the change to resume it, or choose another output_dir"
        )
