"""Reads whose a volume is from its path, since NIfTI and NRRD carry no patient.

A doubt is settled by joining: two people taken for one cannot leak between parts.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import median

from gepoc.data.formats.reader import Header

SUFFIX = re.compile(r"(?i)(\.seg)?\.(nii|nrrd|nhdr|hdr)(\.gz)?$")
# These say what a file is, or which of a person's scans; never whose.
KINDS = (
    "ct|cta|ctpa|ncct|cect|img|images?(tr|ts|va)?|imaging|vol|volumes?|scans?|data|raw|orig"
    "|original|nii|nifti|nrrd|dicom|dcm|anat|series|study|exam"
)
OCCASIONS = (
    "arterial|art|venous|ven|portal|pv|pvp|delay(ed)?|native|plain|non|(non)?contrast|unenhanced"
    "|pre|post|(pre|post)op|baseline|bl|follow|up|followup|fu|insp|exp|thin|thick|axial|resampled"
    "|cropped|ses|session|visit|phase|run|recon|tp|timepoint|day|week|month"
)
DATE = r"(19|20)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])"
WORD = r"(?i)(?<![a-z\d])({})(?![a-z\d])"
SCAN_WORD = re.compile(WORD.format(rf"({KINDS}|{OCCASIONS})([-_ ]?\d+)?|t\d|{DATE}"))
BARE_WORD = re.compile(WORD.format(f"{KINDS}|{OCCASIONS}"))
OCCASION, DATE_ALONE = re.compile(WORD.format(OCCASIONS)), re.compile(WORD.format(DATE))
PERSON = re.compile(r"(?i)(?<![a-z\d])(p|pt|pat|patient|sub|subj|subject|case)[-_ ]?\d")
GROUP_WORDS = (
    "site|cent(er|re)|hospital|scanner|batch|part|fold|split|set|task|class|label|grade|stage|type"
    "|group|cohort"
)
GROUP = re.compile(rf"(?i)({GROUP_WORDS})s?[-_ ]?\d+")
# nnU-Net numbers the channels of a case.
CHANNEL = re.compile(r"_000\d$")
# A folder or a prefix with more volumes than this, or with fewer of its like, is no person.
MOST_SCANS, FEW_SCANS, FEWEST_FOLDERS = 12, 4, 6
NUMBERED = r".*?\d+(?=[a-zA-Z]?([-_ (]|$))"
# Where a person's name may end, how many such names it takes, and how many volumes each may have.
PREFIXES = (
    (re.compile(NUMBERED), 3, MOST_SCANS),
    (re.compile(rf"{NUMBERED}\D{NUMBERED}"), 3, MOST_SCANS),
    (re.compile(r"[^\W\d_]+(?=[-_ ]\D*\d$)"), FEWEST_FOLDERS, FEW_SCANS),
)

Parts = tuple[str, ...]  # folders, and the file's name without its suffix


def stem(path: str) -> str:
    return SUFFIX.sub("", path)


def case_names(path: str) -> list[str]:
    """What a table may call the volume, other than by its patient."""
    name = stem(path).rpartition("/")[2]
    return list(dict.fromkeys([name, CHANNEL.sub("", name)]))


def patients_of_volumes(headers: dict[str, Header]) -> tuple[dict[str, str], dict[str, str]]:
    """Those that share a folder with one patient's DICOM files, and the others by their names."""
    named = _by_name(path for path, h in headers.items() if h.is_volume and not h.reason)
    tags: dict[str, set[str]] = {}
    for path, header in headers.items() if named else ():
        while header.patient_id and (path := posixpath.dirname(path)):
            tags.setdefault(path, set()).add(header.patient_id)

    def home(path: str) -> str:
        """The nearest folder with DICOM files."""
        while path and path not in tags:
            path = posixpath.dirname(path)
        return path

    homes = {path: home(path) for path in named}
    names: dict[str, set[str]] = {}
    for path, folder in homes.items():
        names.setdefault(folder, set()).add(named[path])
    # A folder with volumes of several names may be a class that has one patient in DICOM.
    beside = {
        path: min(tags[folder])
        for path, folder in homes.items()
        if folder and len(tags[folder]) == 1 and len(names[folder]) == 1
    }
    return beside, {path: name for path, name in named.items() if path not in beside}


def _by_name(paths: Iterable[str]) -> dict[str, str]:
    parts = {path: tuple(stem(path).split("/")) for path in paths}
    names = dict(_under(sorted(set(parts.values())), 0))
    return {path: names[own] for path, own in parts.items()}


def _under(paths: list[Parts], depth: int) -> Iterator[tuple[Parts, str]]:
    """The patients of the volumes in one folder, at any depth."""
    folders = defaultdict(list)
    for path in paths:
        if len(path) > depth + 1:
            folders[path[depth]].append(path)
    contents = {
        name: ["/".join(path[depth + 1 :]) for path in own] for name, own in folders.items()
    }
    people, names = _people_among(contents), _without_scans(list(folders))
    for folder, inside in folders.items():
        if folder in people:
            yield from ((path, names[folder] or "/".join(path[: depth + 1])) for path in inside)
        else:
            yield from _under(inside, depth + 1)
    files = [path for path in paths if len(path) == depth + 1]
    names = _without_scans([path[-1] for path in files])
    yield from ((path, names[path[-1]] or "/".join(path)) for path in files)


def _people_among(folders: dict[str, list[str]]) -> set[str]:
    """Those that are a person's, rather than a class's, a site's or a batch's."""
    are_many = len(folders) >= FEWEST_FOLDERS and median(map(len, folders.values())) <= MOST_SCANS
    are_alike = len(set().union(*folders.values())) <= min(FEW_SCANS, len(folders))

    def is_a_person(folder: str, inside: list[str]) -> bool:
        if PERSON.search(folder):
            return True
        if GROUP.search(folder) or not _less(folder, BARE_WORD) or any(map(PERSON.search, inside)):
            return False
        left = [_less(name, SCAN_WORD) for name in inside]
        if are_many or (are_alike and len(folders) > 1):
            return are_alike or has_digit(folder) or not any(map(has_digit, left))
        if any(map(has_digit, inside)):
            return False
        return not any(left) or (has_digit(folder) and len(inside) == 1)

    return {folder for folder, inside in folders.items() if is_a_person(folder, inside)}


def _without_scans(names: list[str]) -> dict[str, str]:
    """Each of a folder's names, less what tells a person's scans apart. That may leave nothing."""
    cases = {name: CHANNEL.sub("", name) for name in names}
    firsts = {f"{case}_0000" for case in cases.values()}
    if len(firsts) < 2 or not firsts <= set(names):
        cases = {name: name for name in names}
    return _without_counters({name: _without_scan_words(case) for name, case in cases.items()})


def _without_scan_words(name: str) -> str:
    left = _less(name, SCAN_WORD)
    first = re.match(r".*?\d+(?![^-_ ])", _less(name, DATE_ALONE))
    if not first or PERSON.search(left) or re.search(r"\d{3}", left):
        return left
    # In `liver_ct_12` or `scan_12_venous`, the word's number is all that names the person.
    return _less(first[0], OCCASION) + SCAN_WORD.sub("", first.string[first.end() :]).rstrip("-_ ")


def _without_counters(names: dict[str, str]) -> dict[str, str]:
    """`p07_1`, `p07_2` and `p07b` are one person, but `LUNG1-001` and `LUNG1-002` are not."""
    whole = set(filter(None, names.values()))
    for pattern, fewest, most in PREFIXES:
        found = {own: match for own in whole if (match := pattern.match(own))}
        cut = {own: match[0] for own, match in found.items() if not GROUP.fullmatch(match[0])}
        counts = Counter(cut.values())
        rests = (re.sub(r"\d+mm", "", own[len(start) :]) for own, start in cut.items())
        if len(counts) == len(cut) or any(re.search(r"\d{3}", rest) for rest in rests):
            continue
        are_many = len(counts) >= fewest or all(map(PERSON.search, counts))
        if are_many and median(counts.values()) <= most:
            return {name: cut.get(own, own) for name, own in names.items()}
    return names


def _less(name: str, words: re.Pattern[str]) -> str:
    return re.sub(r"([-_ ./])[-_ ./]+", r"\1", words.sub("", name)).strip("-_ ./")


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
