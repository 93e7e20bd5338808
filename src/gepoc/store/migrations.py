"""Brings what an earlier release stored up to today's format, in memory.

A migration works on plain JSON and imports nothing of today's types, so that it stays true when
they change. A new setting needs only an empty one, to raise the version.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

# The networks that stored runs name, by the name under which each was first released.
MOVED_TARGETS = {
    "gepoc.training.backbones.small_cnn": "gepoc.models.backbones.small_cnn",
    "gepoc.training.backbones.timm_backbone": "gepoc.models.backbones.timm_backbone",
}


def _manifest_to_2(manifest: Json) -> None:
    model = manifest["config"]["model"]
    model["_target_"] = MOVED_TARGETS.get(model["_target_"], model["_target_"])

    # Each slice was a sample, an empty text stood for "unknown", and only DICOM had tags.
    cohort = manifest["cohort"]
    old = cohort["slices"]
    count = len(old["path"])
    tags = zip(old["uid"], old["study"], old["tag_patient"], strict=True)

    def stated(column: str) -> list[str | None]:
        return [value or None for value in old[column]]

    never_stored = (
        *("scan", "series", "instance", "plane", "position", "format"),
        *("vendor", "thickness", "kernel", "posture", "sex", "age"),
    )
    cohort["slices"] = {
        **{column: old[column] for column in ("path", "frame", "burned_in", "digest")},
        **{column: [None] * count for column in never_stored},
        "units": ["hounsfield" if any(each) else "grey" for each in tags],
        "blank": [False] * count,
        "uid": stated("uid"),
        "study": stated("study"),
        "patient_id": stated("tag_patient"),
    }
    cohort["samples"] = {
        "label": old["label"],
        "patient": stated("patient"),
        "person": old["group"],
        "slices": [[row] for row in range(count)],
        "traits": [[]] * count,
    }
    cohort["parts"], cohort["undrawn"] = old["part"], None
    is_mixed = len(set(zip(old["group"], old["label"], strict=True))) > len(set(old["group"]))
    cohort["is_focal"] = is_mixed or "outside the labelled range" in cohort["left_out"]


def _results_to_2(results: Json) -> None:
    results["metric"] = "accuracy"
    for fold in results.get("folds", []):
        fold["score"] = fold.get("accuracy")
    if results.get("estimate"):
        results["estimate"]["metric"] = "accuracy"


# For each format, what must change in each kind of document of the format before it.
MIGRATIONS: dict[int, dict[str, Callable[[Json], None]]] = {
    2: {"manifest": _manifest_to_2, "results": _results_to_2},
}
FORMAT_VERSION = max(MIGRATIONS)


def migrate(kind: str, content: Json, version: int) -> None:
    for newer in range(version + 1, FORMAT_VERSION + 1):
        if change := MIGRATIONS[newer].get(kind):
            change(content)


def first_released_name(target: str) -> str:
    return next((old for old, new in MOVED_TARGETS.items() if new == target), target)
