"""Names runs by what differs between them, with no path."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from gepoc.config.base import differing, flatten
from gepoc.config.data import WINDOW_PRESETS
from gepoc.io.files import digest
from gepoc.store.identity import CODE
from gepoc.store.migrations import first_released_name
from gepoc.store.run import Run

SHOWN: Any = {"data": {"pairs", "context", "size"}, "train": True, "cv": True, "seed": True}


def run_names(runs: Sequence[Run], ignoring: Collection[str] = ()) -> list[str]:
    """Runs get one name only if they differ in nothing but the settings in `ignoring`."""
    data_sets: dict[str, int] = {}
    general = differing([_general(run, data_sets) for run in runs])
    if all(run.config.split_seed == run.config.seed for run in runs):
        ignoring = [*ignoring, "cv.seed"]
    names = []
    for run, own in zip(runs, general, strict=True):
        # A model's options tell it from others of its kind only.
        alike = [each for each in runs if each.config.model.title == run.config.model.title]
        options = differing(list(map(_of_model, alike)))[alike.index(run)]
        shown = {key: value for key, value in (own | options).items() if key not in ignoring}
        names.append(", ".join(f"{key}={_text(value)}" for key, value in shown.items()))

    # The same settings on data, or with code, that has changed since.
    settings = [[flatten(run.config.model_dump()).get(key) for key in ignoring] for run in runs]
    repeats = Counter(zip(names, map(str, settings), strict=True))
    return [
        name if repeats[name, str(own)] == 1 else f"{name} run {run.folder.name}".strip()
        for name, own, run in zip(names, settings, runs, strict=True)
    ]


def _general(run: Run, data_sets: dict[str, int]) -> dict[str, Any]:
    config = run.config
    # Numbered, because the data's own settings hold paths.
    labelling = {"labels", "masks", "segments", "mask_area", "unmasked", "rename", "positive"}
    source = config.data.model_dump_json(include={"root", "plane", *labelling})
    windows = {window: name for name, window in reversed(WINDOW_PRESETS.items())}
    return {
        "data set": data_sets.setdefault(source, len(data_sets) + 1),
        "model": config.model.title,
        "model.freeze": config.model.freeze,
        "data.sample": run.cohort.preprocessing.unit,
        "data.window": "+".join(windows.get(w, "{:g}/{:g}".format(*w)) for w in config.data.window),
        **flatten(config.model_dump(include=SHOWN)),
        "cv.seed": config.split_seed,
        "metric": run.stop_rule.metric,
    }


def _of_model(run: Run) -> dict[str, Any]:
    options = {f"model.{key}": value for key, value in run.config.model.options.items()}
    weights = f"{run.weights.source} {run.weights.digest[:6]}" if run.weights.loaded else "none"
    code = run.identity.fingerprints.get(CODE, digest([]))  # that of a library's network
    return options | {
        "model._target_": first_released_name(run.config.model.target),
        "code": code[:6],
        "model.weights": weights,
    }


def _text(value: Any) -> str:
    """As an override would have it."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value).replace(", ", ",")
