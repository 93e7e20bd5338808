"""Finds, by their names, the masks that lie among pictures of slices."""

import re
from collections.abc import Iterator, Mapping

MASK_PICTURE = "mask of a picture beside it"
MASK_WORDS = r"masks?|segs?|segmentations?|labels?|gt"
IS_NAMED_SO = re.compile(rf"(?i)(?<![a-z])({MASK_WORDS})(?![a-z])")
SAYS_ITS_KIND = re.compile(rf"{MASK_WORDS}|images?|imgs?")


def mask_pictures(labels: Mapping[str, str]) -> set[str]:
    """Such as `14_HGE_Seg.png` beside `14.png`, or `masks/14.png` beside `images/14.png`.

    `labels` has each picture's, by its path. A mask shares that of its slice.
    """
    if not (named := set(filter(IS_NAMED_SO.search, labels))):
        return set()
    known = {(labels[path], *_words(path)) for path in labels.keys() - named}

    def slices_of(path: str) -> Iterator[tuple[str, ...]]:
        words, in_folders = _words(path), len(_words(path.rpartition("/")[0] + "/."))
        return ((labels[path], *words[:end]) for end in range(in_folders + 1, len(words) + 1))

    return {path for path in named if not known.isdisjoint(slices_of(path))}


def _words(path: str) -> list[str]:
    """Without the suffix, and those that say what kind of file it is."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"\.\w*$", "", path).casefold())
    return [word for word in words if not SAYS_ITS_KIND.fullmatch(word)]
