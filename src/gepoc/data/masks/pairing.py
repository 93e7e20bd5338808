"""Narrows down the scans that a mask may belong to: first whose it is, then which of theirs."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gepoc.data.files import Entry
from gepoc.data.ids import id_spelling, names_nobody
from gepoc.data.masks.finding import MaskFile
from gepoc.data.volume_names import KINDS, case_names, stem

MASK_WORDS = "masks?|labels?(tr|ts|va|map)?|segs?|segmentations?|gt|roi|annotations?|rs|rtstruct"
# These say what a file is, so a scan and its mask differ in them.
FILLER = re.compile(rf"(?:{MASK_WORDS}|{KINDS})(\d*)")
# Each lists occasions that exclude one another, with their spellings.
OCCASIONS = (
    ("art|arterial", "ven|venous|pv|pvp", "delay|delayed", "native|plain|unenhanced|noncontrast"),
    ("baseline|bl", "followup|follow|fu"),
    ("pre|preop", "post|postop"),
    ("insp", "exp"),
)
OTHER_SPACE = "cites another frame of reference than"
OTHER_OCCASION = "is named after another phase or visit than"

Words = tuple[str, ...]


def words(name: str) -> Words:
    """`Segmentation-012` and `volume12` both give 12."""
    found = re.findall(r"[^\W_]+", id_spelling(name))
    own = (re.sub(r"\D", "", word) if FILLER.fullmatch(word) else word for word in found)
    return tuple(filter(None, own))


def segment_name(mask: MaskFile, scan: Entry) -> str:
    """What its file's name says beside whose mask it is, such as `liver`."""
    name = stem(mask.name).rpartition("/")[2]
    for case in sorted({*_names(scan), *scan.path.split("/")[:-1]}, key=len, reverse=True):
        if words(case) and words(name)[: len(words(case))] == words(case):
            return " ".join(words(name)[len(words(case)) :])
    return " ".join(word for word in re.split(r"[\s_]+", name) if words(word))


class Owners:
    def __init__(self, scans: Mapping[str, Entry], masks: Sequence[MaskFile]) -> None:
        """`scans` holds an entry of each."""
        self._scans = scans
        self._by_tag: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._by_name: dict[Words, set[str]] = defaultdict(set)
        self._under: dict[str, set[str]] = defaultdict(set)
        for scan, entry in scans.items():
            header = entry.header
            for tag in _tags(header.series, header.space, header.patient_id):
                self._by_tag[tag].add(scan)
            for folder in _folders(entry.path):
                self._under[folder].add(scan)
            for name in _names(entry):
                self._by_name[words(name)].add(scan)
        self._personal = {name for name, own in self._under.items() if self._are_one_persons(own)}
        for folder in self._personal:
            self._by_name[words(posixpath.basename(folder))] |= self._under[folder]
        # Where no mask's UIDs lead to a scan, an anonymiser may have changed them.
        self.uids_hold = any(map(self._is_cited, masks))
        self._ends_count = self._count_masks([words(case_names(mask.name)[0]) for mask in masks])

    def candidates(self, mask: MaskFile) -> list[str]:
        """Those that its tags and its path cannot tell apart."""
        header = mask.header
        tags = _tags(header.drawn_on, header.space, header.patient_id)
        tagged = [self._by_tag[tag] for tag in tags if tag in self._by_tag]
        # An anonymiser may give everybody one UID.
        pools = [*filter(self._are_one_persons, tagged), self._by_path(mask.name), *tagged]
        ranks = {scan: self._likeness(scan, mask.name) for scan in next(filter(None, pools), ())}
        return sorted(scan for scan, rank in ranks.items() if rank == max(ranks.values()))

    def objection(self, mask: MaskFile, scan: str) -> str | None:
        """What says that it was drawn on another scan than this candidate."""
        entry = self._scans[scan]
        if self._is_cited(mask):
            return None
        if mask.header.space and entry.header.space:
            return OTHER_SPACE
        return OTHER_OCCASION if _differ_in_occasion(mask.name, entry.path) else None

    def _is_cited(self, mask: MaskFile) -> bool:
        """Whether some scan has the series or the frame of reference that it was drawn on."""
        tags = _tags(mask.header.drawn_on, mask.header.space, None)
        return any(tag in self._by_tag for tag in tags)

    def _count_masks(self, names: list[Words]) -> bool:
        """Whether the names' last numbers count a scan's masks, as in `7_1`, `7_2` and `9_1`."""
        numbered = [name for name in names if _ends_in_a_second_number(name)]
        firsts = {name[: [*map(str.isdigit, name)].index(True) + 1] for name in numbered}
        are_scans = len(firsts & self._by_name.keys()) > len(firsts) / 2
        return are_scans and len(firsts) > len({name[-1] for name in numbered})

    def _likeness(self, scan: str, path: str) -> tuple[int, bool]:
        """How many words of the scan's path are in this one, and whether that is all of them."""
        entry, own = self._scans[scan], set(words(stem(path)))
        place = posixpath.dirname(entry.path)
        if entry.header.is_volume:
            place += f"/{case_names(entry.path)[-1]}"
        return len(own.intersection(words(place))), own.issuperset(words(place))

    def _by_path(self, path: str) -> set[str]:
        home = next((folder for folder in _folders(path) if folder in self._under), "")
        parts = [words(part) for part in stem(path[len(home) :]).strip("/").split("/")]
        # A whole name, such as a folder's, says more than the start or the end of one.
        whole = [part for part in parts if part]
        ends = [end for part in parts for end in _ends(part, self._ends_count)]
        if home in self._personal:
            return self._under[home]
        for names in (whole, sorted(ends, key=lambda name: len("".join(name)), reverse=True)):
            for name in sorted(names, key=len, reverse=True):
                found = self._by_name.get(name, set()) & self._under[home]
                # Everybody may have an `arterial`; then the rest of the path must agree too.
                if not self._are_one_persons(found):
                    found = {s for s in found if name in whole and self._likeness(s, path)[1]}
                if found:
                    return found
        return set()

    def _are_one_persons(self, scans: set[str]) -> bool:
        people = {self._scans[scan].patient or scan for scan in scans}
        return len(people) == 1 and not (len(scans) > 1 and names_nobody(min(people)))


def _ends(name: Words, ends_count: bool) -> Iterator[Words]:
    for count in range(1, len(name)):
        yield name[:count]
        if count > 1 or not (ends_count and _ends_in_a_second_number(name)):
            yield name[-count:]


def _ends_in_a_second_number(name: Words) -> bool:
    return any(map(str.isdigit, name[:-1])) and name[-1].isdigit()


def _differ_in_occasion(*paths: str) -> bool:
    """As `p1_followup_mask` and `baseline/p1` do. A folder such as `pre_processed` says nothing."""
    parts = (stem(path).casefold().split("/") for path in paths)
    found = [[*folders, *re.findall("[a-z]+", name)] for *folders, name in parts]
    for choices in OCCASIONS:
        first, second = ({c for c in choices if set(c.split("|")) & set(own)} for own in found)
        if first and second and first.isdisjoint(second):
            return True
    return False


def _names(entry: Entry) -> list[str]:
    own = case_names(entry.path) if entry.header.is_volume else []
    return [*filter(None, [entry.patient]), *own]


def _tags(*values: str | None) -> list[tuple[str, str]]:
    both = zip(("series", "space", "patient"), values, strict=True)
    return [(kind, value) for kind, value in both if value]


def _folders(path: str) -> Iterator[str]:
    """From its own up to the root."""
    while path:
        yield (path := posixpath.dirname(path))
