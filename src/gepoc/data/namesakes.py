"""Finds the patients, as read from volumes' paths, who may be one person after all."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median

from gepoc.data.ids import id_spelling
from gepoc.data.volume_names import FEWEST_FOLDERS, GROUP_WORDS, MOST_SCANS, has_digit

# Also within `smith2` and `p07b`, but not within a hash or a code such as `QXZ4821`.
BETWEEN_WORDS = re.compile(r"[-_ ()+,]+|(?<=[^\W\d_]{3})(?=\d\d?$)|(?<=\d)(?=[a-zA-Z]$)")
# The start of a name that ends in a site or a batch. TCGA's second word is the hospital.
SITE = re.compile(rf"(.* )?({GROUP_WORDS}) ?(\d+|[a-z])?|tcga \w\w?")

Words = tuple[str, ...]


def namesakes(patients: Iterable[str]) -> list[list[str]]:
    """The sets of names whose common start may be a person, as in `smith_foo` and `smith_bar`."""
    names = {
        tuple(map(id_spelling, filter(None, BETWEEN_WORDS.split(name)))): name
        for name in sorted(set(patients))
    }
    return [[names[words] for words in own] for own in _sharing_a_person(list(names), 0)]


def _sharing_a_person(names: list[Words], depth: int) -> Iterator[list[Words]]:
    """The names agree in their first `depth` words."""
    by_word = defaultdict(list)
    for name in names:
        if len(name) > depth:
            by_word[name[depth]].append(name)
    sizes = list(map(len, by_word.values()))
    # Classes and sites are few and large; people are many, with a few scans each.
    are_many = len(sizes) >= FEWEST_FOLDERS and median(sizes) <= MOST_SCANS
    # Beside `lung102`, the word of `lung7` is no person.
    serials = {found[1] for word in by_word if (found := re.fullmatch(r"(\D+)\d+", word))}
    for word, own in by_word.items():
        if len(own) < 2:
            continue
        are_few = len(own) <= MOST_SCANS
        if all(has_digit("".join(name[depth + 1 :])) for name in own):
            is_a_person = are_few and are_many and word not in serials
        else:
            is_a_person = are_few or are_many
        if is_a_person and len(sizes) > 1 and not SITE.fullmatch(" ".join(own[0][: depth + 1])):
            yield own
        else:
            yield from _sharing_a_person(own, depth + 1)
