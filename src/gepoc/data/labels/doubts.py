"""Stops where a table may say more than has been read from it, or something else."""

import re
import shlex
from collections import Counter
from collections.abc import Callable

from gepoc.config.data import Columns
from gepoc.data.checks import Checks
from gepoc.data.labels import ranges
from gepoc.data.labels.columns import NONE, RANGE_ROLES
from gepoc.data.labels.lookup import loose
from gepoc.data.labels.matching import PLURAL, WHAT_TO_GIVE, folders, tags
from gepoc.data.labels.rows import LabelTable, Row
from gepoc.data.labels.scope import Scope, unit
from gepoc.io.tables import column_key, find_column

Matches = list[tuple[Row, Scope]]

COUNT_NAMES = ("slices", "frames", "instances", "slice_number")
RANGE_WORDS = re.compile("slice|instance|image|frame|range|^from$|^to$")
COUNTING = re.compile(r"\d+(nd|rd|th)?|second|third|lesion|other|additional")
# In the name of a column that could tell a patient's scans apart.
SCAN_WORDS = {
    "study": re.compile(
        r"stud(y|ie)|exam(?!ple|iner)|visit|accession|acc(no|num)|session|timepoint|followup"
        r"|(?<!birth)(?<!up)date(?!ofbirth)"
    ),
    "series": re.compile(r"series|scan(?!ner|date)|phase|acquisition(?!date)"),
}


def check_reading(
    table: LabelTable,
    matches: Matches,
    given: Columns,
    class_of: Callable[[Row], str],
    checks: Checks,
) -> None:
    """`matches` are the rows that pick more than one image, before their ranges apply."""
    if not matches:
        return
    _check_forgotten_ranges(table, matches, class_of, checks)
    if not given.slices and find_column(COUNT_NAMES, table.roles.get("slices", "")):
        _check_counts(table, matches, checks)
    if given.slices != NONE and table.roles.keys().isdisjoint(RANGE_ROLES):
        _check_unused_ranges(table, checks)
    if not (given.slices or given.first or given.last):
        _check_second_ranges(table, checks)
    for role in SCAN_WORDS:
        if role not in table.roles and getattr(given, role) != NONE:
            spread = [(row, scope) for row, scope in matches if scope.has_several(role)]
            if role == "series" and given.study == NONE:  # which has settled one series a study
                spread = [(row, scope) for row, scope in spread if not _has_a_series_a_study(scope)]
            if spread:
                _check_spread(table, spread, role, checks)


def _has_a_series_a_study(scope: Scope) -> bool:
    scans = scope.one_of_each_scan
    return len({unit(entry, "study") for entry in scans}) == len(scans)


def _check_forgotten_ranges(
    table: LabelTable, matches: Matches, class_of: Callable[[Row], str], checks: Checks
) -> None:
    """A blank among a class's ranges would give a finding's label to a whole scan."""
    ranged = {class_of(row) for row, _ in matches if row.ranges}
    checks.problem(
        f"Complete these rows of {table.name}:",
        (
            f"row {row.number}: no range, unlike other rows of its class; write all for every slice"
            for row, _ in matches
            if ranged and not row.span and class_of(row) in ranged
        ),
    )


def _check_counts(table: LabelTable, matches: Matches, checks: Checks) -> None:
    numbered = [(row, scope) for row, scope in matches if row.ranges]
    if not all(re.fullmatch(ranges.NUMBER, row.span) for row, _ in numbered):
        return
    rows_of = Counter(scope for _, scope in numbered)

    def is_count(number: int, scope: Scope) -> bool:
        # A count may include a scout, or be that of one of the patient's scans.
        sizes = [len(scope.entries), *Counter(entry.scan for entry in scope.entries).values()]
        is_near = any(size <= number <= 1.1 * size + 1 for size in sizes if size > 1)
        return rows_of[scope] == 1 and len(scope.entries) > 1 and is_near

    counts = [row for row, scope in numbered if is_count(row.ranges[0][0], scope)]
    if len(counts) > len(numbered) / 2:
        column = table.roles["slices"]
        checks.problem(
            f"The column {column} of {table.name} could hold each scan's number of slices "
            f"({counts[0].span} in row {counts[0].number}), or the instance number of one slice. "
            f"For a count add data.columns.slices=none; for a slice, "
            f"{shlex.quote(f'data.columns.slices={column}')}."
        )


def _check_unused_ranges(table: LabelTable, checks: Checks) -> None:
    unused = [name for name in table.unused if RANGE_WORDS.search(name)]
    parsed = {
        name: [ranges.parse(cell, "list") for cell in set(table.unused[name])] for name in unused
    }
    numeric = [name for name in unused if any(parsed[name])]
    advice = (
        "If they hold a range, name them as data.columns.slices, or .first and .last; if not, add "
        "data.columns.slices=none."
    )
    ends = [name for name in numeric if re.search("from|to$|start|end|first|last|min|max", name)]
    dashed = [name for name in numeric if any(a < b for own in parsed[name] for a, b in own or ())]
    if certain := ends if len(ends) > 1 else [name for name in dashed if name[:3] != "age"]:
        checks.problem(
            f"The columns {', '.join(certain)} of {table.name} seem to hold ranges, but each row "
            f"would label all its slices. {advice}"
        )
    elif numeric:
        checks.warnings.append(
            f"Each row labels all its slices; the columns {', '.join(numeric)} are not used. "
            + advice
        )


def _check_second_ranges(table: LabelTable, checks: Checks) -> None:
    """Such as `start_2` beside `start`, for a second lesion."""
    used = [table.roles[role] for role in RANGE_ROLES if role in table.roles]
    keys = set(map(column_key, used))
    if more := [
        name
        for name in table.unused
        if COUNTING.sub("", column_key(name)) in keys
        and any(ranges.parse(cell, "list") for cell in set(table.unused[name]))
    ]:
        checks.problem(
            f"The columns {', '.join(more)} of {table.name} seem to hold further ranges, but only "
            f"{' and '.join(used)} would be read. Give each range a row of its own. To read only "
            "some columns, name them as data.columns.slices, or .first and .last."
        )


def _check_spread(table: LabelTable, spread: Matches, role: str, checks: Checks) -> None:
    """`spread` are the rows whose label would go to several studies, or series."""

    def names_some_scans(cell: str, scope: Scope) -> bool:
        # Not by SeriesNumber, which any column of small numbers would match.
        names = [
            {
                *map(loose, filter(None, tags(e, role)[: 1 if role == "series" else 2])),
                *folders(e),
                *map(loose, e.path.split("/")[:-1]),  # such as a site's, above the patient's
            }
            for e in scope.one_of_each_scan
        ]
        return 0 < sum(loose(cell) in own for own in names) < len(names)

    for column in table.unused:
        cells = table.unused[column].to_dict()
        filled = [(row, scope) for row, scope in spread if cells[row.number]]
        named = sum(names_some_scans(cells[row.number], scope) for row, scope in filled)
        if SCAN_WORDS[role].search(column_key(column)) or named > len(filled) / 2:
            checks.problem(
                f"These rows of {table.name} would label several {PLURAL[role]}, although the "
                f"column {column} could tell them apart. Name a column with {WHAT_TO_GIVE[role]} "
                f"as data.columns.{role}, or add data.columns.{role}=none if each label holds for "
                "them all:",
                (f"row {row.number}: {row.ids}" for row, _ in filled),
            )
