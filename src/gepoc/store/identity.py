"""What makes a run that run: its data, its starting weights and the settings that shape results.

Paths, the device, the executor and the stop rule are left out, as they change no fold's result.
So is whatever has the value that earlier releases implied, so that their runs are found again.
"""

import re
from typing import Any, Self

from gepoc.config.base import flatten
from gepoc.config.schema import Config
from gepoc.data.cohort.cohort import SplitCohort
from gepoc.data.preprocessing import PREPROCESSING_VERSION
from gepoc.io.files import digest
from gepoc.store.document import Stored
from gepoc.store.migrations import first_released_name
from gepoc.training.background import backgrounds

SHAPING: Any = {
    "seed": True,
    "cv": True,
    "train": True,
    "model": True,
    "data": {"pairs", "sample", "context", "window", "size"},
}
# Fingerprints that earlier releases did not take.
CODE, FILL = "code", "augmentation backgrounds"


class Identity(Stored):
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    preprocessing: int = 2  # its version; format 1 implies this one

    @classmethod
    def of(cls, config: Config, cohort: SplitCohort, network: dict[str, str]) -> Self:
        """`network` holds the fingerprints of the untrained network."""
        settings = flatten(config.model_dump(mode="json", include=SHAPING, exclude_defaults=True))
        del settings["model.weights"]  # a path; a fingerprint stands for it
        settings["model._target_"] = first_released_name(config.model.target)
        if config.split_seed == config.seed:
            settings.pop("cv.seed", None)
        if config.data.sample == "slice":
            del settings["data.sample"]
        samples = cohort.samples
        images = inputs = samples.digests(cohort.slices).tolist()
        if config.data.context and config.data.sample != "scan":
            # Without the neighbours, so that runs with and without them share a split.
            images = cohort.slices.digest[samples.key_slice].tolist()
        data = {
            "images": digest(sorted(inputs)),
            "labels": digest(sorted(zip(images, samples.label, strict=True))),
            # In row order, which the records refer to.
            "splits": digest(
                [
                    list(zip(images, cohort.split.parts.tolist(), strict=True)),
                    samples.person_numbers().tolist(),
                ]
            ),
        }
        if (outside := backgrounds(cohort, config.train)) is not None:
            data[FILL] = digest(outside.tolist())
        return cls(
            settings=settings | {"classes": list(cohort.classes)},
            fingerprints=data | network,
            preprocessing=PREPROCESSING_VERSION,
        )

    def without(self, *names: str) -> Self:
        kept = {name: value for name, value in self.fingerprints.items() if name not in names}
        return self.model_copy(update={"fingerprints": kept})

    def folder_name(self, config: Config, *, by_code: bool = False) -> str:
        """`by_code` tells it from a run that differs only in its model's code."""
        named = self if by_code else self.without(CODE)
        data = "demo" if config.data.root is None else config.data.name
        size = f"-pairs{config.data.pairs}" if config.data.pairs else ""
        readable = re.sub(r"[^\w.-]+", "_", f"{data}-{config.model.title}{size}")
        return f"{readable}-{digest(named.model_dump(exclude_defaults=True))[:8]}"
