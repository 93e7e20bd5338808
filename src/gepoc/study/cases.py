"""Picks the cases that a report may show. They are kept with the fold, so that a report needs
neither the data nor the weights."""

import numpy as np

from gepoc.metrics.evidence import KEY_SLICES, by_scan, explained_classes, key_places
from gepoc.metrics.metric import predicted_classes
from gepoc.models.network import Network
from gepoc.models.saliency import grad_cam
from gepoc.results.showable import showable
from gepoc.store.fold_record import MISTAKES_KEPT, Mistakes
from gepoc.store.run import Run
from gepoc.training.serving import Scored, Served


def pick_cases(
    run: Run, rows: np.ndarray, scored: Scored, served: Served, network: Network
) -> Mistakes:
    """The most confident errors. Of scans, also the most confident findings that are right.

    Those whose pixels may be shown come first, and only they have images and maps.
    """
    cohort = run.cohort
    called = predicted_classes(scored.probabilities)
    explained = explained_classes(called, len(cohort.classes))
    is_wrong, may_be_shown = called != cohort.labels[rows], ~cohort.is_burned_in[rows]

    def most_confident(marked: np.ndarray) -> np.ndarray:
        order = np.argsort(-scored.probabilities.max(1), kind="stable")
        return order[(marked & may_be_shown)[order]][:MISTAKES_KEPT]

    places = most_confident(is_wrong)
    numbers, classes = rows[places], called[places]
    if cohort.preprocessing.by_scan:
        sizes = cohort.samples.sizes
        evidence = by_scan(scored.evidence, sizes[rows], explained)
        places = np.concatenate([most_confident(~is_wrong & (called == explained)), places])
        starts = (np.cumsum(sizes) - sizes)[rows]
        keys = [starts[n] + np.resize(key_places(evidence[n]), KEY_SLICES) for n in places]
        places, numbers = places.repeat(KEY_SLICES), np.array(keys, int).ravel()
        classes = explained[places]

    keeps_pixels = showable(run)[rows[places]]
    places = np.concatenate([places[keeps_pixels], places[~keeps_pixels]])
    numbers, classes = numbers[keeps_pixels], classes[keeps_pixels]
    batches = (slice(n, n + MISTAKES_KEPT) for n in range(0, len(numbers), MISTAKES_KEPT))
    heat = [grad_cam(network, served.on_device(numbers[n]), classes[n]) for n in batches]
    images = (served.images[numbers] >> 8).astype(np.uint8)
    return Mistakes(rows[places], images, np.concatenate(heat or [np.empty((0, 0, 0), np.float32)]))
