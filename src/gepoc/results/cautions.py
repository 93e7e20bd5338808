"""What a finished run's own figures warn of."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from gepoc.metrics.auc import AUC
from gepoc.metrics.figures import Figure
from gepoc.metrics.metric import Cases
from gepoc.metrics.registry import METRICS
from gepoc.results.decider import Decider
from gepoc.results.exports import outdated_exports
from gepoc.results.ledger import Ledger
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.results import SetFigures
from gepoc.store.study_record import Chosen

# A patient dominates with this share of the slices, if that is also several times the usual.
DOMINANT_SHARE, TIMES_THE_USUAL = 0.25, 4
# Two patients who are alike by luck each help to predict the other, so the luck counts twice.
# An interval for fixed networks counts it once.
NULL_SPREAD = 1.4
LARGE_AUC_GAP = 0.01


def cautions(ledger: Ledger, decider: Decider, figures: SetFigures) -> Iterator[str]:
    metric = METRICS[ledger.run.stop_rule.metric]
    unit = ledger.run.cohort.preprocessing.unit
    levels = figures.levels(unit)
    ranges = {level: (own[metric.name], own.chance(metric)) for level, own in levels.items()}
    reaching = [level for level, each in ranges.items() if _reaches(*each, 1)]
    near = [level for level, each in ranges.items() if _reaches(*each, NULL_SPREAD)]
    if near:
        reason = f"the 95% interval of its {metric.noun} reaches that level"
        if near != reaching:
            reason = (
                f"on shuffled labels a cross-validated {metric.noun} varies about {NULL_SPREAD} "
                "times as much as its interval suggests, and that reaches the level of chance"
            )
        yield f"By {' and by '.join(near)}, the model is not shown to beat chance: {reason}."

    if chosen := Chosen.of(ledger.run.folder):
        yield _won_a_race(chosen, figures, unit)

    epochs = ledger.run.config.train.epochs
    improving = sum(record.training.best_epoch == epochs for record in ledger.records)
    is_chosen = epochs > 1 and ledger.run.config.train.tested_epoch == "best"
    if is_chosen and improving > len(ledger.folds) / 2:
        yield (
            f"{improving} of {len(ledger.folds)} folds were still improving at their last epoch. "
            f"More than train.epochs={epochs} may do better."
        )

    yield from _unequal_priors(ledger)
    sizes = np.unique(ledger.tested().person, return_counts=True)[1]
    if sizes.max() > max(DOMINANT_SHARE * sizes.sum(), TIMES_THE_USUAL * np.median(sizes)):
        yield (
            f"One patient has {sizes.max()} of the {sizes.sum()} tested {unit}s. The figures by "
            f"{unit} are largely that patient's, and can lie far from the mean of the folds. Go by "
            "those by patient."
        )

    if outdated_exports(ledger, decider.rule):
        yield "An ONNX export is outdated: the final model has changed since. Export it again."

    if figures.patient_level and decider.rule.patient_score == "max":
        yield from _slice_count(
            LabelledPredictions.pooled(decider.tested()), decider.rule.background, unit
        )
    if ledger.run.config.data.pairs and ledger.run.cohort.is_focal and unit == "slice":
        yield (
            "data.pairs drew the classes in equal numbers. Probabilities and precision by slice "
            "hold for such a sample, not for whole scans."
        )


def _won_a_race(chosen: Chosen, figures: SetFigures, unit: str) -> str:
    metric = METRICS[chosen.metric]
    won = (
        f"This model won a race of {chosen.candidates} on these very folds, which flatters its "
        f"{metric.noun} by about {100 * chosen.optimism:.1f} points."
    )
    if chosen.has_lost_since:
        return f"{won} It has since lost another, whose report has the figure to publish."
    corrected = figures[metric.name].less(chosen.optimism)
    value, lower, upper = (
        metric.text(each or 0) for each in (corrected.value, corrected.lower, corrected.upper)
    )
    others = " The figures by patient are flattered too." if figures.patient_level else ""
    return (
        f"{won} Corrected, it is about {value} by {unit} (95% interval {lower} to {upper}). "
        f"Publish that, or a held-out figure.{others}"
    )


def _unequal_priors(ledger: Ledger) -> Iterator[str]:
    """A site with many findings is tested by a network that has seen few, and is corrected down."""
    tested = ledger.tested()
    own = np.concatenate([record.test.probabilities for record in ledger.records])
    corrected, plain = (
        AUC.value(Cases(tested.labels, each, np.arange(len(own))))
        for each in (tested.probabilities, own)
    )
    if plain - corrected > LARGE_AUC_GAP:
        yield (
            "The parts differ in prevalence, and each fold's probabilities fit that of the others. "
            f"That lowers the pooled AUC, which is {plain:.3f} by the networks' own outputs. Give "
            "each fold's figures too."
        )


def _reaches(figure: Figure, chance: float, spread: float) -> bool:
    if figure.value is None or figure.lower is None:
        return False
    return figure.lower - (spread - 1) * (figure.value - figure.lower) <= chance


def _slice_count(samples: LabelledPredictions, background: int | None, unit: str) -> Iterator[str]:
    _, owner, sizes = np.unique(samples.person, return_inverse=True, return_counts=True)
    ill = np.bincount(owner, samples.labels != background) > 0
    auc = AUC.value(Cases(1 * ill, np.c_[-sizes, sizes], np.arange(len(ill))))
    by_chance = np.sqrt((len(ill) + 1) / 12 / max(ill.sum() * (~ill).sum(), 1))  # Mann and Whitney
    if auc - 0.5 > special.ndtri(0.975) * by_chance:
        yield (
            f"Patients with a finding have more {unit}s: the count alone has an AUC of {auc:.2f}. "
            "A patient's highest probability grows with it, which flatters the figures by patient."
        )
