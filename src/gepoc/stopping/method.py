"""What the stop rule needs of a method."""

from abc import ABC, abstractmethod

from gepoc.stopping.counts import CountArrays, Floats
from gepoc.stopping.items import PooledRuns


class Method(ABC):
    """A way to put a range on the mean of all folds, from the finished ones."""

    name: str  # as in stopping.method
    title: str
    default_width: float
    # Those that it is defined for. All but accuracy are pooled, and need `pooled_ranges`.
    metrics: tuple[str, ...] = ("accuracy",)
    # Set if the method is defined at this confidence only.
    fixed_confidence: float | None = None

    def refusal(self, folds: int) -> str | None:
        """Why it cannot take a run of this many folds, of 3 or more."""
        return None

    @abstractmethod
    def first_stop(self, folds: int) -> int:
        """The fewest finished folds that can end a run."""

    @abstractmethod
    def ranges(
        self, runs: CountArrays, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        """The lower and upper limit for each of the runs, which are unfinished."""

    def pooled_ranges(
        self, runs: PooledRuns, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        """The same for the metric of all folds' items together."""
        raise NotImplementedError

    @abstractmethod
    def describe(self, confidence: float, has_target: bool) -> str:
        """What a paper would say that the mean was estimated by."""
