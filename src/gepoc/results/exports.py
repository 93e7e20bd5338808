"""Keeps track of whether a run's ONNX files still hold its final model."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gepoc.errors import GepocError
from gepoc.io.files import digest, write_json
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.document import Document
from gepoc.store.results import DecisionRule


class _Exports(Document):
    kind = "exports"

    descriptions: list[str]  # the .json beside each ONNX file, relative to the run


def provenance(ledger: Ledger, rule: DecisionRule | None) -> dict[str, Any]:
    """The part of an export's description that says which model it holds."""
    return {
        "run": digest(ledger.run.identity.model_dump(exclude_defaults=True)),
        "model": ledger.model_fingerprint(),
        "decision": rule and rule.model_dump(),
    }


def note_export(folder: Path, description: Path) -> None:
    listed = {*_listed(folder), os.path.relpath(description, folder)}
    with suppress(OSError):  # a read-only run cannot change, and so outdates nothing
        _Exports(descriptions=sorted(listed)).write(folder / layout.EXPORTS)


def outdated_exports(ledger: Ledger, rule: DecisionRule | None) -> int:
    return sum(outdated for _, _, outdated in _exports(ledger, rule))


def mark_exports(ledger: Ledger, rule: DecisionRule | None) -> None:
    for path, about, outdated in _exports(ledger, rule):
        if about.get("outdated") != outdated:
            with suppress(OSError):  # the run's cautions say it all the same
                write_json(path, about | {"outdated": outdated})


def _listed(folder: Path) -> list[str]:
    with suppress(OSError, GepocError):  # none so far; no result depends on the list
        return _Exports.read(folder / layout.EXPORTS).descriptions
    return []


def _exports(
    ledger: Ledger, rule: DecisionRule | None
) -> Iterator[tuple[Path, dict[str, Any], bool]]:
    folder = ledger.run.folder
    paths = {*folder.glob("*.onnx.json"), *(folder / name for name in _listed(folder))}
    for path in paths:
        try:
            about = dict(json.loads(path.read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError):  # moved away, or no longer ours
            continue
        now = provenance(ledger, rule)
        # Elsewhere, another run's export may have taken its place.
        if path.parent == folder or about.get("run") == now["run"]:
            yield path, about, any(about.get(key) != now[key] for key in ("model", "decision"))
