"""All that scoring needs of a run, but for the weights. It holds nothing of any patient."""

from typing import Self

from pydantic import Field

from gepoc.config.training import ModelSettings, TrainSettings
from gepoc.data.formats.reader import Units
from gepoc.data.preprocessing import Preprocessing
from gepoc.results.decider import Decider
from gepoc.results.deciding import Basis
from gepoc.results.exports import provenance
from gepoc.results.ledger import Ledger
from gepoc.store.document import Stored
from gepoc.store.results import DecisionRule


class Description(Stored):
    """Each field is picked by name: a run's config as a whole has paths."""

    network: ModelSettings
    members: list[str] = Field(min_length=1)
    seed: int
    split_seed: int
    train: TrainSettings
    preprocessing: Preprocessing
    preprocessing_version: int
    plane: str
    units: list[Units]  # of the run's slices
    sample_sizes: tuple[int, int]  # the fewest and the most slices of one sample
    basis: Basis
    decision: DecisionRule
    # Fingerprints, as in an ONNX export's description.
    run: str
    model: str

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        run, decider = ledger.run, Decider(ledger)
        config, sizes = run.config, run.cohort.samples.sizes
        return cls(
            network=config.model.model_copy(update={"weights": run.weights.source}),
            members=[member.folder.name for member in ledger.final_model()],
            seed=config.seed,
            split_seed=config.split_seed,
            train=config.train,
            preprocessing=run.cohort.preprocessing,
            preprocessing_version=run.identity.preprocessing,
            plane=config.data.plane,
            units=sorted(set(run.cohort.slices.units)),
            sample_sizes=(int(sizes.min()), int(sizes.max())),
            basis=decider.basis,
            **provenance(ledger, decider.rule),
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.basis.classes
