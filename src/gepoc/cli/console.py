"""Shows a study's events on the terminal."""

from typing import Self

from tqdm import tqdm

from gepoc.training.events import EpochEnded, Event, FitEnded, FitStarted, StepEnded


class Console:
    def __init__(self) -> None:
        self._bar: tqdm = tqdm(disable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def __call__(self, event: Event) -> None:
        match event:
            case FitStarted(title, steps, steps_done):
                self._bar = tqdm(None, title, steps, False, initial=steps_done, disable=None)
            case StepEnded():
                self._bar.update()
            case EpochEnded(_, figures):
                self._bar.set_postfix(figures, refresh=False)
            case FitEnded():
                self._bar.close()
