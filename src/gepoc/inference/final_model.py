"""A finished run's model, from its folder or a bundle: the mean probability of its members."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.preprocessing import PREPROCESSING_VERSION
from gepoc.errors import GepocError
from gepoc.inference.description import Description
from gepoc.models.building import rebuild_network
from gepoc.models.network import Network
from gepoc.models.tensors import Tensors, copy_into
from gepoc.training.cards import choose_device
from gepoc.training.device import using_gpu
from gepoc.training.serving import Scored, Served

FROZEN = "frozen"  # the weights that the members share


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Whoever makes one has checked that its network may be built."""

    path: Path
    about: Description
    weights: Callable[[str], Tensors]  # reads a member's, or those of FROZEN
    warnings: list[str]
    cohort: SplitCohort | None  # that it was trained on; a bundle has none

    def new_network(self) -> Network:
        """With its frozen layers, ready for `load_member`."""
        about = self.about
        network = rebuild_network(
            about.network, len(about.classes), about.seed, about.preprocessing
        ).eval()
        if network.frozen_stages:
            self._load(network.state(frozen=True), FROZEN)
        return network

    def load_member(self, network: Network, member: str) -> Network:
        self._load(network.state(frozen=False), member)
        return network

    def _load(self, live: Tensors, name: str) -> None:
        stored = self.weights(name)
        # Copying alone would broadcast a smaller tensor, and pass over a layer that is gone.
        ours, theirs = ({(key, own[key].shape) for key in own} for own in (live, stored))
        if ours != theirs:
            raise GepocError(
                f"the weights of {self.path} ({name}) do not fit the model: they differ in "
                f"{min(key for key, _ in ours ^ theirs)}"
            )
        copy_into(live, stored)


def score(model: TrainedModel, cohort: Cohort, cache_dir: Path, device_name: str) -> Scored:
    """The members' mean for each sample. Frozen layers, which they share, run once."""
    device, rows = choose_device(device_name), np.arange(len(cohort.samples))
    settings, votes = model.about.train.model_copy(update={"augment": False}), []
    with using_gpu():
        network = model.new_network().move_to(device)
        served = Served(network, cohort, settings, device, cache_dir, keep_features=False)
        for member in tqdm(
            model.about.members, "scoring", unit="network", leave=False, disable=None
        ):
            model.load_member(network, member)
            votes.append(served.score(rows))
    return Scored(*(np.mean(each, axis=0) for each in zip(*votes, strict=True)))


def input_warnings(model: TrainedModel, cohort: Cohort) -> list[str]:
    """The cohort's own, and whether the model may never have seen such inputs."""
    about, warnings = model.about, [*cohort.remarks.warnings, *model.warnings]
    if set(cohort.slices.units) - set(about.units):
        warnings.append(
            "DICOM and pictures meet here: the model was trained on one and is given the other. "
            "The scores hold only if the pictures were saved in the run's data.window."
        )
    sizes, (fewest, most) = cohort.samples.sizes, about.sample_sizes
    if odd := ((sizes * 2 < fewest) | (sizes > 2 * most)).sum():
        warnings.append(
            f"{odd} scan(s) are far shorter or longer than the run's, which have {fewest} to "
            f"{most} slices. The model expects whole scans like those."
        )
    if about.preprocessing_version != PREPROCESSING_VERSION:
        warnings.append(
            f"The model was trained with version {about.preprocessing_version} of gepoc's "
            f"preprocessing, and is given version {PREPROCESSING_VERSION}. Its scores may differ."
        )
    return warnings
