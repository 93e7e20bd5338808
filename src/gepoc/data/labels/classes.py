"""Turns labels, as people type them, into classes, and decides which one is positive."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks, listing

YES = {"1", "true", "yes", "y", "positive", "pos", "present", "+"}
NO = {"0", "-1", "false", "no", "n", "negative", "neg", "absent", "-"}
# Whatever is set against one of these is the finding.
HEALTHY = {"normal", "healthy", "control", "controls", "negative", "none"}
NEGATIONS = {"no", "non", "not", "without"}
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def class_key(label: str) -> str:
    """What `Yes`, `yes ` and `YES` have in common, or `1` and `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    text = text.rstrip(".") or text
    whole_number = re.fullmatch(r"([+-]?\d+)([.,]0+)?", text)
    return str(int(whole_number[1])) if whole_number else text


def class_names(
    labels: Iterable[str], rename: Mapping[str, str | None] | None
) -> dict[str, str | None]:
    """The class of each spelling: what `rename` says, or else the commonest spelling."""
    renamed = {class_key(label): name for label, name in (rename or {}).items()}
    counts = Counter(labels)
    names = {class_key(name): name for name in renamed.values() if name}
    for label in sorted(counts, key=lambda label: (counts[label], label), reverse=True):
        key = class_key(label)
        names.setdefault(key, key if key.lstrip("-").isdigit() else " ".join(label.split()))
    return {label: renamed.get(class_key(label), names[class_key(label)]) for label in counts}


def order_classes(
    counts: Mapping[str, int], positive: str | None, heading: str, checks: Checks
) -> tuple[str, ...]:
    """Sorted, but with the positive of two last. `heading` is what the labels stand under."""
    classes = tuple(sorted(counts, key=class_key))
    keys = set(map(class_key, classes))
    found = listing({name: counts[name] for name in classes})
    if len(classes) < 2:
        checks.problem(
            f"Two or more classes are needed; found {found}. Put each class in its own folder "
            "directly under data.root, or give a table as data.labels."
        )
    elif keys <= SPLIT_NAMES:
        checks.problem(
            f"The folders ({found}) are splits, not classes. Point data.root at a folder with one "
            "folder per class; the splits are made for you."
        )
    elif len(classes) > 2:
        if len(keys & YES) > 1 or len(keys & NO - {"-1"}) > 1:
            checks.problem(
                f"Some labels seem to mean the same ({found}). Merge them with data.rename."
            )
        elif positive is not None:
            checks.problem(f"data.positive needs two classes, but there are more: {found}.")
    elif choice := _named(classes, positive) if positive else _evident(classes, heading):
        return tuple(sorted(classes, key=lambda name: name == choice))
    else:
        cause = f"data.positive={positive} is not a class"
        checks.problem(
            f"{cause if positive else 'It is not evident which class is positive'}. "
            f"Give data.positive={classes[0]} or data.positive={classes[1]}."
        )
    return classes


def match_classes(labels: Iterable[str], classes: Sequence[str], checks: Checks) -> dict[str, str]:
    """Each label's class among those of a finished run."""
    by_key = {class_key(name): name for name in classes}
    if unknown := sorted({label for label in labels if class_key(label) not in by_key}):
        checks.problem(
            f"The run has no class named {', '.join(unknown[:20])}; it has {', '.join(classes)}. "
            "Map the labels with data.rename."
        )
    return {label: by_key.get(class_key(label), label) for label in labels}


def check_same_positive(
    classes: Sequence[str], data: DataSettings, heading: str, checks: Checks
) -> None:
    """A 1 is the finding in one table and its absence in another, so names alone could invert."""
    meant, by_key = data.positive, {class_key(name): name for name in classes}
    yes, no = (by_key.keys() & words for words in (YES, NO))
    are_renamed = any(
        new and class_key(old) in YES | NO for old, new in (data.rename or {}).items()
    )
    if len(classes) == 2 and yes and no and not (meant or are_renamed):
        meant = by_key[min(no if _is_inverted(heading) else yes)]
    if meant and len(classes) > 2:
        checks.problem(f"data.positive needs two classes, but the run has {', '.join(classes)}.")
    elif meant and _named(classes, meant) != classes[1]:
        negative, positive = classes
        checks.problem(
            f"The run's positive class is {positive}, but here it seems to be {meant}. If the "
            f"labels mean what the run's do, give data.positive={positive}. If they mean the "
            f'opposite, give "data.rename={{{negative}:{positive},{positive}:{negative}}}" too.'
        )


def names_an_absence(name: str) -> bool:
    """Such as `normal`, `no_finding` or `healthy control`."""
    words = _words(name)
    return not HEALTHY.isdisjoint(words) or not {"no", "without"}.isdisjoint(words[:1])


def _named(classes: Sequence[str], positive: str) -> str | None:
    # YAML reads an unquoted `yes` as true.
    same = {"true": {"true", "yes"}, "false": {"false", "no"}}
    keys = same.get(class_key(positive), {class_key(positive)})
    return next((name for name in classes if class_key(name) in keys), None)


def _is_inverted(heading: str) -> bool:
    """Under `No_Hemorrhage` or `is_normal`, a 1 marks the slices without the finding."""
    words = " ".join(_words(heading)).replace("yes no", "").split()
    return not (NEGATIONS | HEALTHY | {"absent", "free", "benign"}).isdisjoint(words)


def _evident(classes: Sequence[str], heading: str) -> str | None:
    for positive, negative in (classes, classes[::-1]):
        yes, no = class_key(positive), class_key(negative)
        if yes in YES and no in NO:
            return None if _is_inverted(heading) else positive
        healthy = not HEALTHY.isdisjoint(_words(positive))
        denied = {negation + "".join(_words(positive)) for negation in NEGATIONS}
        if not healthy and yes not in NO and (no in HEALTHY or "".join(_words(no)) in denied):
            return positive
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
