"""Finds, by their names, the masks that lie among pictures of slices."""

import re
from collections.abc import Mapping

MASK_PICTURE = "mask of a picture beside it"
MASK_WORDS = r"masks?|segs?|segmentations?|labels?|gt"
IS_NAMED_SO = re.compile(rf"(?i)(?<![a-z])({MASK_WORDS})(?![a-z])")
SAYS_ITS_KIND = re.compile(rf"{MASK_WORDS}|images?|imgs?")


def mask_pictures(labels: Mapping[str, str]) -> set[str]:
    """Such as `14_HGE_Seg.png` beside `14.png`, or `masks/14.png` beside `images/14.png`.

    `labels` has each picture's, by its path. A mask shares that of its slice.
    """
    counts = {path: len(IS_NAMED_SO.findall(path)) for path in labels}
    if len(set(counts.values())) < 2:  # a folder such as `label_1` counts for all alike
        return set()
    fewest: dict[tuple[str, ...], int] = {}
    for path in sorted(labels, key=counts.__getitem__):
        fewest.setdefault((labels[path], *_words(path)), counts[path])

    def is_a_mask(path: str) -> bool:
        words, in_folders = _words(path), len(_words(path.rpartition("/")[0] + "/."))
        ends = range(min(in_folders + 1, len(words)), len(words) + 1)
        own = counts[path]
        return any(fewest.get((labels[path], *words[:end]), own) < own for end in ends)

    return set(filter(is_a_mask, labels))


def _words(path: str) -> list[str]:
    """Without the suffix, and those that say what kind of file it is."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"\.\w*$", "", path).casefold())
    return [word for word in words if not SAYS_ITS_KIND.fullmatch(word)]
