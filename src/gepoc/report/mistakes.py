"""The gallery of a run's most confident cases. Cases are numbered; the key stays in the run."""

import io
from dataclasses import dataclass

import matplotlib
import numpy as np
from PIL import Image

from gepoc.io.files import atomic
from gepoc.io.tables import write_csv
from gepoc.metrics.evidence import by_scan, explained_classes, key_places
from gepoc.report.page import data_uri
from gepoc.results.ledger import FinishedFold
from gepoc.store import layout
from gepoc.store.fold_record import MISTAKES_KEPT
from gepoc.store.run import Run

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
    key_slices: list[int]  # from 1


def gallery(run: Run, folds: list[FinishedFold]) -> list[Case]:
    # Pictures exported from a viewer often carry a name in a corner, and never declare it.
    is_picture = run.cohort.samples.any_slice(~run.cohort.slices.is_ct)
    images, of_scans = run.config.report.images, run.cohort.preprocessing.by_scan
    may_show = (images == "all") | ((images == "dicom") & ~is_picture)
    kept = [
        (fold, np.flatnonzero(fold.tested.rows == row)[0])
        for fold in folds
        for row in dict.fromkeys(fold.record.mistakes.rows)
        if of_scans or may_show[row]  # a scan has its evidence to show
    ]
    kept.sort(key=lambda case: -case[0].record.test.probabilities[case[1]].max())
    right, wrong = (
        [(f, n) for f, n in kept if (f.tested.called[n] != f.tested.labels[n]) == is_wrong]
        for is_wrong in (False, True)
    )
    shown = right[:MISTAKES_KEPT] + wrong[:MISTAKES_KEPT]

    key = run.cohort.table().iloc[[fold.tested.rows[place] for fold, place in shown]]
    key = key.assign(case=range(1, len(key) + 1))
    columns = ["case", "path", "series" if of_scans else "frame", "patient", "label"]
    write_csv(run.folder / layout.CASE_KEY, key[columns])
    for earlier in (run.folder / layout.FIGURES).glob("case-*.png"):
        earlier.unlink(missing_ok=True)

    cases = []
    for number, (fold, place) in enumerate(shown, 1):
        tested = fold.tested[[place]]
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


def _pictures(run: Run, fold: FinishedFold, row: int, case: int) -> list[str]:
    """The slices, and then the same under their maps."""
    kept = fold.record.mistakes
    own = kept.rows == row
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
    classes = explained_classes(test.probabilities)
    own = by_scan(test.evidence, run.cohort.samples.sizes[test.rows], classes)[place]
    return ScanCase(
        **vars(case),
        explained=run.cohort.classes[classes[place]],
        bars=(own.astype(float) / (np.abs(own).max() or 1)).round(3).tolist(),
        key_slices=(key_places(own) + 1).tolist(),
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
