"""The gallery of a run's most confident cases. Cases are numbered; the key stays in the run."""

import io
import logging
from dataclasses import dataclass

import matplotlib
import numpy as np
from PIL import Image

from gepoc.io.files import atomic
from gepoc.io.tables import write_csv
from gepoc.metrics.evidence import by_scan, explained_classes, key_places
from gepoc.report.page import data_uri
from gepoc.results.decider import Decider
from gepoc.results.ledger import FinishedFold, Ledger
from gepoc.results.showable import showable
from gepoc.store import layout
from gepoc.store.fold_record import MISTAKES_KEPT
from gepoc.store.run import Run

log = logging.getLogger(__name__)

HEAT_OPACITY = 0.55


@dataclass(frozen=True)
class Case:
    number: int
    label: str
    prediction: str
    confidence: float
    pictures: list[str]


@dataclass(frozen=True)
class ScanCase(Case):
    explained: str  # the class that the evidence is for
    bars: list[float]  # each slice's evidence, from -1 to 1
    key_slices: dict[int, int]  # their numbers, by their places among the bars


def gallery(ledger: Ledger) -> list[Case]:
    run, folds = ledger.run, ledger.folds
    decider = Decider(ledger)
    decided = {fold: decider.slices(fold.tested) for fold in folds}  # at the operating point
    may_show, of_scans = showable(run), run.cohort.preprocessing.by_scan
    picked = [(fold, row) for fold in folds for row in dict.fromkeys(fold.record.mistakes.rows)]
    if any(may_show[row] and not _images_of(fold, row).size for fold, row in picked):
        log.warning(
            "Folds that were trained under a stricter report.images kept no pixels to show. "
            "For those, train with another output_dir"
        )
    kept = [
        (fold, int(np.flatnonzero(fold.tested.rows == row)[0]))
        for fold, row in picked
        # A scan has its evidence to show.
        if of_scans or (may_show[row] and _images_of(fold, row).size)
    ]
    kept.sort(key=lambda case: -case[0].record.test.probabilities[case[1]].max())
    right, wrong = (
        [(f, n) for f, n in kept if (decided[f].called[n] != f.tested.labels[n]) == is_wrong]
        for is_wrong in (False, True)
    )
    shown = right[: MISTAKES_KEPT * of_scans] + wrong[:MISTAKES_KEPT]

    key = run.cohort.table().iloc[[fold.tested.rows[place] for fold, place in shown]]
    key = key.assign(case=range(1, len(key) + 1))
    columns = ["case", "path", "series" if of_scans else "frame", "patient", "label"]
    write_csv(run.folder / layout.CASE_KEY, key[columns])
    for earlier in (run.folder / layout.FIGURES).glob("case-*.png"):
        earlier.unlink(missing_ok=True)

    cases = []
    for number, (fold, place) in enumerate(shown, 1):
        tested = decided[fold][[place]]
        (row,), (called,) = tested.rows, tested.called
        case = Case(
            number,
            label=run.cohort.classes[tested.labels[0]],
            prediction=run.cohort.classes[called],
            confidence=float(tested.probabilities[0, called]),
            pictures=_pictures(run, fold, row, number) if may_show[row] else [],
        )
        cases.append(_with_evidence(case, run, fold, place) if of_scans else case)
    return cases


def _images_of(fold: FinishedFold, row: int) -> np.ndarray:
    """Their places among those that the fold kept."""
    kept = fold.record.mistakes
    return np.flatnonzero(kept.rows[: len(kept.images)] == row)


def _pictures(run: Run, fold: FinishedFold, row: int, case: int) -> list[str]:
    """The slices, and then the same under their maps."""
    kept = fold.record.mistakes
    own = _images_of(fold, row)
    channel = 1 if run.cohort.preprocessing.context else 0
    plain = [Image.fromarray(image[channel]) for image in kept.images[own]]
    maps = list(map(_overlay, plain, kept.heat[own])) if kept.heat.size else []
    return [
        _save(run, f"case-{case}-{kind}{f'-{number}' if len(plain) > 1 else ''}", picture)
        for kind, pictures in (("slice", plain), ("grad-cam", maps))
        for number, picture in enumerate(pictures, 1)
    ]


def _with_evidence(case: Case, run: Run, fold: FinishedFold, place: int) -> ScanCase:
    test = fold.record.test
    classes = explained_classes(fold.tested.called, len(run.cohort.classes))
    own = by_scan(test.evidence, run.cohort.samples.sizes[test.rows], classes)[place]
    slices = run.cohort.slices[list(run.cohort.samples.slices[test.rows[place]])]
    # As a viewer shows them. Pictures' names may name the patient.
    numbers = slices.instance if None not in slices.instance else np.arange(len(own)) + 1
    return ScanCase(
        **vars(case),
        explained=run.cohort.classes[classes[place]],
        bars=(own.astype(float) / (np.abs(own).max() or 1)).round(3).tolist(),
        key_slices={place: numbers[place] for place in key_places(own).tolist()},
    )


def _overlay(plain: Image.Image, heat: np.ndarray) -> Image.Image:
    smooth = np.asarray(Image.fromarray(heat).resize(plain.size, Image.Resampling.BICUBIC)).clip(
        0, 1
    )
    colours = Image.fromarray(matplotlib.colormaps["autumn"](smooth, bytes=True)[..., :3])
    opacity = Image.fromarray((255 * HEAT_OPACITY * smooth).astype(np.uint8))
    return Image.composite(colours, plain.convert("RGB"), opacity)


def _save(run: Run, name: str, picture: Image.Image) -> str:
    png = io.BytesIO()
    picture.save(png, "PNG")
    with atomic(run.folder / layout.FIGURES / f"{name}.png") as scratch:
        scratch.write_bytes(png.getvalue())
    return data_uri("image/png", png.getvalue())
