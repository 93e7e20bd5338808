"""`gepoc prune`: free the disk of weights and cached slices, and keep every result."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gepoc.cli.tables import text_table
from gepoc.errors import GepocError, Unavailable
from gepoc.io import cache_trimming
from gepoc.store import layout, pruning
from gepoc.store.lock import exclusive, is_in_use
from gepoc.store.study_record import find_runs

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "folders", type=Path, nargs="*", metavar="RUN_OR_DIR", help="remove these runs' weights"
    )
    parser.add_argument("--dropped", action="store_true", help="only of those that a race dropped")
    parser.add_argument(
        "--cache", type=_size, metavar="SIZE", help="trim the cache to a size such as 2GB or 0"
    )
    parser.add_argument("--cache-dir", type=Path, metavar="DIR", help="default: as for train")
    parser.add_argument("-y", "--yes", action="store_true", help="delete without asking")
    args = parser.parse_intermixed_args(argv)
    if args.dropped and not args.folders:
        raise GepocError("--dropped needs the race's folder, or a folder of runs")

    runs = dict.fromkeys(run.resolve() for each in args.folders for run in find_runs(each))
    doomed = _show_runs(runs, args.dropped) if runs else {}
    stale = []
    if args.cache is not None or not runs:
        stale = _show_cache(args.cache_dir or _default_cache(), args.cache)
    if not doomed and not stale:
        print("Nothing to delete." if runs or args.cache is not None else parser.format_usage())
        return
    sizes = {run: _bytes_in(paths) for run, paths in doomed.items()}
    freed = sum(entry.size for entry in stale)
    if not (args.yes or _confirmed(freed + sum(sizes.values()))):
        print("Nothing was deleted. Add --yes to delete these.")
        return

    freed += sum(sizes[run] for run, paths in doomed.items() if _prune(run, paths, args.dropped))
    # Each is deleted once, so a running job that misses one can rely on what it then writes.
    for entry in stale:
        entry.path.unlink(missing_ok=True)
    print(f"Freed {_text(freed)}.")


def _show_runs(runs: Iterable[Path], only_dropped: bool) -> dict[Path, list[Path]]:
    doomed, rows = {}, []
    for run in runs:
        if reason := _reason_to_keep(run, only_dropped) or ("in use" if is_in_use(run) else None):
            rows.append([os.path.relpath(run), "-", f"nothing: {reason}"])
        else:
            doomed[run] = paths = pruning.removable(run)
            begun = sum(path.is_dir() for path in paths)
            what = f"{len(paths) - begun} file(s) of weights"
            what += f", {begun} unfinished fit(s)" if begun else ""
            rows.append([os.path.relpath(run), _text(_bytes_in(paths)), what])
    print(text_table(["Run", "Size", "To delete"], rows), end="\n\n")
    if doomed:
        print(
            "Every result stays. To predict, evaluate or export, `gepoc restore RUN` must train\n"
            "the weights again. That takes the same data, processor type, gepoc and libraries,\n"
            "and on a GPU a run with compute.deterministic=true.\n"
        )
    return doomed


def _reason_to_keep(run: Path, only_dropped: bool) -> str | None:
    if not (run / layout.MANIFEST).exists():
        return "missing"
    try:
        if only_dropped and not pruning.was_only_dropped(run):
            return "it won, still races or was trained alone"
        if not pruning.removable(run):
            return "it has no weights"
        if _is_known_by_its_weights(run):
            return "it has no record of its model's code; run its train command once first"
    except GepocError as error:
        return str(error)
    return None


def _is_known_by_its_weights(folder: Path) -> bool:
    """Without them, other code could resume a run of an earlier release unnoticed."""
    from gepoc.store.identity import CODE
    from gepoc.store.run import Run

    if CODE in (run := Run.open(folder)).identity.fingerprints:
        return False
    from gepoc.store.rescoring import needs_rescoring  # only now, since it imports torch

    return needs_rescoring(run)


def _prune(run: Path, shown: list[Path], only_dropped: bool) -> bool:
    with suppress(Unavailable), exclusive(run):
        if not _reason_to_keep(run, only_dropped) and pruning.removable(run) == shown:
            pruning.remove(shown)
            return True
    print(f"{os.path.relpath(run)} is left as it is: a job has worked on it since it was listed.")
    return False


def _show_cache(cache_dir: Path, limit: float | None) -> list[cache_trimming.Entry]:
    held = cache_trimming.entries(cache_dir.expanduser())
    stale = [] if limit is None else cache_trimming.beyond(limit, held)

    def cells(entries: list[cache_trimming.Entry], part: str) -> str:
        sizes = [entry.size for entry in entries if entry.part == part]
        return f"{_text(sum(sizes))} in {len(sizes):,} files" if sizes else "-"

    rows = [[part, cells(held, part), cells(stale, part)] for part in cache_trimming.PARTS]
    print(text_table([f"Cache: {cache_dir}", "Holds", "To delete"], rows), end="\n\n")
    return stale


def _default_cache() -> Path:
    from gepoc.config.compose import load

    return load().cache_dir


def _confirmed(size: int) -> bool:
    with suppress(EOFError):
        if sys.stdin and sys.stdin.isatty():
            return input(f"Delete {_text(size)}? [y/N] ").strip().lower() in ("y", "yes")
    return False


def _bytes_in(paths: Iterable[Path]) -> int:
    files = [file for path in paths for file in (path, *path.rglob("*"))]
    return sum(file.stat().st_size for file in files if file.is_file())


def _size(text: str) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)b?", text.lower())
    # `--cache 2` is likelier to mean gigabytes than bytes.
    if not parts or not (parts[2] or float(parts[1]) == 0):
        raise argparse.ArgumentTypeError(f"{text} is no size. Give one such as 500MB, 2GB or 0")
    return float(parts[1]) * UNITS[parts[2]]


def _text(size: int) -> str:
    unit = "GB" if size >= 10**9 else "MB" if size >= 10**6 else "kB"
    return f"{size / UNITS[unit[0].lower()]:.1f} {unit}"
