"""The gallery of a run's most confident errors. Cases are numbered; the key stays in the run."""

import io
from dataclasses import dataclass

import matplotlib
import numpy as np
from PIL import Image

from gepoc.io.files import atomic
from gepoc.io.tables import write_csv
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


def gallery(run: Run, folds: list[FinishedFold]) -> list[Case]:
    # Pictures exported from a viewer often carry a name in a corner, and never declare it.
    is_picture = run.cohort.samples.any_slice(~run.cohort.slices.is_ct)
    images = run.config.report.images
    candidates = [
        (fold.record.test.probabilities[place].max(), fold.tested[place], image, heat)
        for fold in folds
        for row, image, heat in zip(*vars(fold.record.mistakes).values(), strict=True)
        if images == "all" or (images == "dicom" and not is_picture[row])
        for place in [fold.tested.rows == row]
    ]
    shown = sorted(candidates, key=lambda candidate: -candidate[0])[:MISTAKES_KEPT]

    key = run.cohort.table().iloc[[wrong.rows[0] for _, wrong, _, _ in shown]]
    key = key.assign(case=range(1, len(key) + 1))
    write_csv(run.folder / layout.CASE_KEY, key[["case", "path", "frame", "patient", "label"]])
    for earlier in (run.folder / layout.FIGURES).glob("case-*.png"):
        earlier.unlink(missing_ok=True)

    cases = []
    for number, (_, wrong, image, heat) in enumerate(shown, 1):
        plain = Image.fromarray(image[0])
        pictures = {"slice": plain} | ({"grad-cam": _overlay(plain, heat)} if heat.size else {})
        cases.append(
            Case(
                number,
                label=run.cohort.classes[wrong.labels[0]],
                prediction=run.cohort.classes[wrong.called[0]],
                confidence=float(wrong.probabilities[0, wrong.called[0]]),
                pictures=[_save(run, f"case-{number}-{kind}", p) for kind, p in pictures.items()],
            )
        )
    return cases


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
