"""Which of a run's files no result depends on, and removing them. Quick to import."""

import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.io.files import write_text
from gepoc.store import layout
from gepoc.store.fold_record import PRUNED, WEIGHTS, is_pruned
from gepoc.store.study_record import DecisionLog


def removable(run: Path) -> list[Path]:
    """Its weights, and the folders of the fits that it has begun."""
    patterns = [
        f"{layout.FOLDS}/*/{WEIGHTS}",
        layout.FROZEN_WEIGHTS,
        *(f"{layout.WORK}/{fit}" for fit in ("fold-*/", "refit-*/", layout.RESTORING)),
    ]
    found = [path for pattern in patterns for path in sorted(run.glob(pattern))]
    return [path for path in found if path.is_dir() or path.suffix == ".safetensors"]


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.name == WEIGHTS:  # first, so that no interruption leaves a damaged fold
            write_text(path.with_name(PRUNED), "")
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def pruned_fits(run: Path) -> list[Path]:
    return sorted(filter(is_pruned, run.glob(f"{layout.FOLDS}/*")))


def was_only_dropped(run: Path) -> bool:
    """Whether a race dropped it, and it has neither won one nor been trained for its own sake."""
    path = run / layout.DECISIONS
    reasons = [each.reason for each in DecisionLog.read(path).decisions] if path.exists() else [""]
    return reasons[-1].startswith("race: out") and all(
        reason.startswith("race: ") and not reason.startswith("race: winner") for reason in reasons
    )


def how_to_restore(run: Path) -> str:
    return f"`gepoc restore {shlex.quote(str(run))}` trains them again"


def refuse_pruned(run: Path, fits: Iterable[Path]) -> None:
    if any(map(is_pruned, fits)):
        raise GepocError(f"the weights of {run} were pruned. {how_to_restore(run)}")
