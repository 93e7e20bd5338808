"""What a network started from. Apart from the loading, so that it can be read without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StartingWeights:
    source: str  # imagenet, file or none
    digest: str
    # Names of layers.
    loaded: list[str]
    random: list[str]
    frozen: list[str]
    has_new_head: bool = True  # whether the last layer is among the random ones
    surplus: int = 0  # layers of the file that the network has no place for
