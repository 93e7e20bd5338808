"""Finds the patients, as read from volumes' paths, who may be one person after all."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Set
from statistics import median

from gepoc.data.ids import id_spelling
from gepoc.data.volume_names import FEWEST_FOLDERS, GROUP_WORDS, MOST_SCANS, has_digit

# Also within `smith2`, `p07b`, `p07v2` and `07.2`, but not a hash or a code such as `QXZ4821`.
BETWEEN_WORDS = re.compile(
    r"[-_ ()+,]+|(?<=[^\W\d_]{3})(?=\d\d?$)|(?<=\d)(?=[a-zA-Z]$|[tvTV]\d$)|(?<=\d)\.(?=\d$)"
)
# The start of a name that ends in a site or a batch. TCGA's second word is the hospital.
SITE = re.compile(rf"(.* )?({GROUP_WORDS}) ?(\d+|[a-z])?|tcga \w\w?")

# If each class or site numbers its own people, those with one number often differ in label.
SHARE_WITH_ONE_LABEL = 0.9

Words = tuple[str, ...]


def namesakes(labels: Mapping[str, Set[str]]) -> list[list[str]]:
    """The sets of names whose common start or end may be a person. `labels` has each name's."""
    names = {
        tuple(map(id_spelling, filter(None, BETWEEN_WORDS.split(name)))): name
        for name in sorted(labels)
    }
    classes = len(set[str]().union(*labels.values()))
    found = list(_sharing_a_start(list(names), 0, classes)) or _sharing_an_end(
        {words: labels[name] for words, name in names.items() if words}
    )
    return [[names[words] for words in own] for own in found]


def _sharing_a_start(names: list[Words], depth: int, classes: int) -> Iterator[list[Words]]:
    """As `smith_foo` and `smith_bar` do. The names agree in their first `depth` words."""
    by_word = defaultdict(list)
    for name in names:
        if len(name) > depth:
            by_word[name[depth]].append(name)
    sizes = list(map(len, by_word.values()))
    # Classes and sites are few and large; people are many, with a few scans each.
    # Where each word's names are counted anew, it is enough that the words outnumber the classes.
    count_anew = len({name[depth + 1 :] for name in names}) < len(names)
    fewest = min(classes + 1, FEWEST_FOLDERS) if count_anew else FEWEST_FOLDERS
    are_many = len(sizes) >= fewest and median(sizes) <= MOST_SCANS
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
            yield from _sharing_a_start(own, depth + 1, classes)


def _sharing_an_end(labels: Mapping[Words, Set[str]]) -> list[list[Words]]:
    """As `foo_smith` and `bar_smith` do, or `early_07` and `late_07`."""
    by_word, by_number = defaultdict(list), defaultdict(list)
    for name, (*start, end) in _without_common_end(list(labels)).items():
        if end.isdigit() and not _is_part_of_an_id(" ".join(start)):
            by_number[end].append(name)
        elif not end.isdigit() and len(end) > 1:
            by_word[end].append(name)
    numbered = _shared_like_people(by_number.values())
    alike = sum(all(labels[name] == labels[own[0]] for name in own) for own in numbered)
    are_people = alike >= SHARE_WITH_ONE_LABEL * len(numbered)
    return _shared_like_people(by_word.values()) + (numbered if are_people else [])


def _shared_like_people(groups: Collection[list[Words]]) -> list[list[Words]]:
    are_many = len(groups) >= FEWEST_FOLDERS and median(map(len, groups)) <= MOST_SCANS
    return [own for own in groups if are_many and 1 < len(own) <= MOST_SCANS]


def _without_common_end(names: list[Words]) -> dict[Words, Words]:
    kept = {name: name for name in names}
    while len({words[-1] for words in kept.values()}) == 1 and min(map(len, kept.values())) > 1:
        kept = {name: words[:-1] for name, words in kept.items()}
    return kept


def _is_part_of_an_id(start: str) -> bool:
    """Whether the number after it is that of a site's person, or of a person's scan."""
    return has_digit(start) or bool(SITE.fullmatch(start))
