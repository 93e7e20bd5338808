"""A methods paragraph, filled in from what a run really did."""

from gepoc.config.training import WHOLE_ENCODER
from gepoc.data.cohort.own_split import column_values, has_own_parts
from gepoc.data.cohort.split import HOLDOUT
from gepoc.metrics.bootstrap import RESAMPLES
from gepoc.metrics.registry import METRICS
from gepoc.report.wording import estimate_name, undrawn
from gepoc.store.results import Results
from gepoc.store.run import Run
from gepoc.store.study_record import Chosen

MODEL_NAMES = {"alexnet": "AlexNet (torchvision)", "small_cnn": "A small convolutional network"}
POOL_NAMES = {"mean": "mean", "max": "maximum", "attention": "attention-weighted mean"}


def methods_paragraph(run: Run, results: Results) -> str:
    parts = [
        *(_data, _splits, _model, _training, _choice, _stopping),
        *(_final_model, _decisions, _statistics),
    ]
    return " ".join(filter(None, (part(run, results) for part in parts)))


def _data(run: Run, results: Results) -> str:
    samples, preprocessing = run.cohort.samples, run.cohort.preprocessing
    counts = ", ".join(f"{(samples.label == name).sum()} {name}" for name in run.cohort.classes)
    patients = samples.patient_count
    if preprocessing.by_scan:
        counts += f"; {samples.sizes.min()} to {samples.sizes.max()} slices each"
    text = (
        f"We used {len(samples)} {'synthetic ' if run.is_synthetic else ''}CT {results.sample}s "
        f"({counts})"
        f"{f' of {patients} patients' if patients else ''}"
        f"{', drawn at random from each class' if run.config.data.pairs else ''}. "
    )
    if run.config.data.masks:
        area = run.config.data.mask_area
        extent = f"more than {area:g} mm² of it" if area else "any of it"
        text += f"A slice showed a finding if a segmentation marked {extent}. "
    if results.labels_cover_scans:
        text += "Labels were given for whole scans, and each slice took that of its scan. "
    is_ct = run.cohort.slices.is_ct
    if is_ct.any():
        windows = ", ".join(f"{level:g}/{width:g}" for level, width in preprocessing.windows)
        text += f"CT slices were windowed in Hounsfield units (level/width {windows}). "
    if not is_ct.all():
        text += "Slices stored as pictures kept their own grey scale. "
    if step := preprocessing.context:
        text += f"Each had those {step} position(s) below and above it as further channels. "
    return text + f"All were resized to {preprocessing.size} x {preprocessing.size} pixels."


def _splits(run: Run, results: Results) -> str:
    cv, held = run.config.cv, run.cohort.samples[run.cohort.split.parts == HOLDOUT]
    whose = f" of {held.patient_count} patients" if held.patient_count else ""
    whose += ", chosen beforehand," if (cv.held_out or cv.part_column) and not cv.holdout else ""
    start = (
        f"After {len(held)} {results.sample}s{whose} were held out, the rest"
        if len(held)
        else "They"
    )
    return (
        f"{start} were split {_how_split(run)}. "
        f"Each fold was tested on one part, validated on another and trained on the other "
        f"{cv.folds - 2}; the folds ran in random order (seed {run.config.split_seed})."
    )


def _how_split(run: Run) -> str:
    cv, cohort = run.config.cv, run.cohort
    samples = cohort.samples[cohort.split.parts != HOLDOUT]
    if not has_own_parts(cv, samples):
        overlap = "" if cv.by_patient else ", so that a patient could be in several parts"
        return f"by {cv.group_by} into {cv.folds} parts stratified by class{overlap}"
    if cv.part_column:
        return f"into {cv.folds} parts that were given beforehand"
    if (groups := len(set(column_values(cv.group_by, samples, cohort.slices)))) == cv.folds:
        return f"into {cv.folds} parts, one for each {cv.group_by}"
    return f"by {cv.group_by}, as {groups} whole groups, into {cv.folds} parts balanced by class"


def _model(run: Run, results: Results) -> str:
    weights, title = run.weights, run.config.model.title
    is_torchvision = run.config.model.target.startswith("torchvision.")
    start = {
        "imagenet": "ImageNet weights" if is_torchvision else "timm's pretrained weights",
        "file": "pretrained weights from a file",
        "none": "random weights",
    }[weights.source]
    if weights.loaded and weights.random:
        start += f" ({len(weights.loaded)} layers; {len(weights.random)} more at random)"
    frozen = f", with {len(weights.frozen)} layers frozen" if weights.frozen else ""
    text = f"{MODEL_NAMES.get(title, f'A {title} network')} started each fold from {start}{frozen}."
    if results.sample == "scan":
        text += (
            " It encoded each slice, and a linear layer classified the scan from the features' "
            f"{POOL_NAMES[run.config.model.pool]} over its slices, standardised."
        )
    return text


def _training(run: Run, results: Results) -> str:
    train, limits = run.config.train, run.config.train.augmentation
    decay = f", weight decay {train.weight_decay:g}" if train.weight_decay else ""
    loss = "class-weighted cross-entropy" if train.balance_classes else "cross-entropy"
    length = f"{train.epochs} epochs"
    if train.patience and train.tested_epoch == "best":
        length = f"up to {length}, or until {train.patience} passed without a lower validation loss"
    augmentation = "No augmentation was used."
    if train.augment:
        augmentation = (
            f"Training slices were randomly rotated (up to {limits.rotate:g} degrees), shifted "
            f"({100 * limits.shift:g}%) and scaled ({100 * limits.zoom:g}%)"
            f"{', and mirrored' if limits.flip else ''}."
        )
    is_cached = run.config.model.freeze in WHOLE_ENCODER and not train.augment
    if results.sample == "scan" and not is_cached:
        augmentation += (
            f" A step took up to {train.slices_per_scan} slices from all through each scan, and "
            "testing took them all."
        )
    tested = "with the lowest validation loss" if train.tested_epoch == "best" else "at the end"
    seed = "" if run.config.seed == run.config.split_seed else f", seed {run.config.seed}"
    return (
        f"It was trained with Adam (learning rate {train.learning_rate:g}{decay}, batches of up to "
        f"{train.batch_size}{seed}) on {loss} for {length}. {augmentation} "
        f"The weights {tested} were tested once."
    )


def _choice(run: Run, results: Results) -> str:
    if not (chosen := Chosen.of(run.folder)):
        return ""
    return (
        f"These settings were chosen among {chosen.candidates} by their "
        f"{METRICS[chosen.metric].noun} on the same folds."
    )


def _stopping(run: Run, results: Results) -> str:
    rule, done = run.stop_rule, len(results.folds)
    if done == rule.folds:
        return f"All {done} folds were run."
    if not (results.stopped_early and results.estimate):
        return f"So far {done} of the {rule.folds} folds have been run."
    name = estimate_name(rule.metric)
    target = f" or excluded {METRICS[rule.metric].text(rule.target)}" if rule.target else ""
    premise = ""
    if has_own_parts(run.config.cv, run.cohort.samples):
        premise = " That range takes the parts for exchangeable, although they were not random."
    if (first := results.stopping.methods[rule.deciding].stops_after) and first < done:
        premise += f" That rule had been met after {first} folds already."
    method = rule.range_method.describe(rule.confidence, rule.target is not None)
    return (
        f"The {rule.folds}-fold {name[0].lower()}{name[1:]} was estimated after "
        f"each fold by {method}. Cross-validation ended after {done} folds, when that range "
        f"was at most {100 * rule.width_limit:g} percentage points wide{target}.{premise}"
    )


def _final_model(run: Run, results: Results) -> str:
    if not results.test and not results.external:
        return ""
    if run.config.final_model == "refit":
        return "The final model was refitted on all parts, for the folds' median best epoch count."
    return "The final model averaged the probabilities of the finished folds' networks."


def _decisions(run: Run, results: Results) -> str:
    if not (results.metrics and results.decision):
        return ""
    sentences = []
    if len(set(results.decision.priors)) > 1:
        sentences.append(
            "Probabilities were corrected for the class weights, by each fold's training shares."
        )
    point = run.config.report.operating_point
    if (
        point
        and results.decision.threshold is not None
        and (len(results.folds) > 1 or not point.aim)
    ):
        where = f" on the other folds' test {results.sample}s" if point.aim else ""
        sentences.append(f"The threshold for {results.sample}s was set {point.describe()}{where}.")
    if results.metrics.patient_level:
        sentences.append(results.metrics.patient_level.aggregation)
        if run.cohort.unsure_patients:
            sentences.append(
                "Patients with an excluded label and no other finding were not counted, which left "
                f"{results.metrics.patient_level.cases} in the cross-validated figures by patient."
            )
    return " ".join([*sentences, *undrawn(results)])


def _statistics(run: Run, results: Results) -> str:
    if not results.folds:
        return ""
    unit = "patients" if run.cohort.samples.patient_count else f"{results.sample}s"
    hardware = "; ".join(sorted({f"{f.device}, {f.precision}" for f in results.folds}))
    return (
        f"The primary metric was {METRICS[results.metric].noun}. Metrics pool the tested "
        f"{results.sample}s, with 95% intervals from {RESAMPLES:,} Bayesian bootstrap resamples of "
        f"{unit}, each limit allowing for one more at its extreme (as Clopper and Pearson's "
        "interval does). "
        f"We used gepoc {results.versions['gepoc']} "
        f"with PyTorch {results.versions['torch']} ({hardware})."
    )
