"""Says where the patients of volumes were read from their paths, and what speaks against it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from gepoc.data.checks import Checks
from gepoc.data.files import Entry
from gepoc.data.labels.source import Labelled
from gepoc.data.namesakes import namesakes

REMEDY = "name the patients in a column of data.labels, or with data.patient_folder"


def check_guessed_patients(
    entries: Sequence[Entry],
    labels: Sequence[Labelled],
    are_given: bool,
    check: bool,
    checks: Checks,
) -> None:
    """`are_given` is whether the labels name the patients, and `check` is `data.check_patients`."""
    volumes = {
        e.path: (e.patient, own) for e, own in zip(entries, labels, strict=True) if e.is_guessed
    }
    if not volumes:
        return
    if are_given:
        if parted := _several((guess, own.patient) for guess, own in volumes.values()):
            checks.warnings.append(
                f"In {parted:,} case(s) the names of several volumes suggest one person, but the "
                "table gives them different patients. The table was followed."
            )
        return
    people = defaultdict(set)  # and their labels
    for entry, own in zip(entries, labels, strict=True):
        if entry.is_guessed and entry.patient:
            people[entry.patient].add(own.label)
    if check:
        checks.problem(
            "The names on each of these lines start or end alike. They may be one person's "
            "volumes, which must not be both trained and tested on, or those of several people. If "
            f"they are one person's, {REMEDY} (-1 for a folder each). If every volume is of "
            "another person, add data.check_patients=false:",
            map(", ".join, namesakes(people)),
        )
    checks.warnings.append(
        f"Volumes carry no patient id, so their paths were read: {len(volumes):,} volumes are of "
        f"{len(people):,} patients. `gepoc inspect` lists them. If that is wrong, {REMEDY}."
    )
    if mixed := _several((guess, own.label) for guess, own in volumes.values()):
        checks.warnings.append(
            f"{mixed:,} of those patients have volumes in several classes. If they are different "
            "people, as when each class is numbered from 1, add data.check_patients=false, which "
            "makes each volume a patient."
        )


def _several(pairs: Iterable[tuple[Hashable, Hashable]]) -> int:
    """How many of the first go with more than one of the second."""
    seconds = defaultdict(set)
    for first, second in pairs:
        seconds[first].add(second)
    return sum(len(own) > 1 for own in seconds.values())
