"""The items that a run answers of CLAIM 2024 (Tejani et al., doi:10.1148/ryai.240300)."""

from typing import NamedTuple

from gepoc.store.results import Results


class Item(NamedTuple):
    numbers: str
    subject: str
    where: str


def answered_items(results: Results, has_traits: bool, has_cases: bool) -> list[Item]:
    external = any(not each.outdated for each in results.external.values())
    gallery = "The most confident errors"
    if results.sample == "scan":
        gallery = "The slices that drove the decisions"
    items = [
        Item("9", "Preprocessing", "Methods"),
        Item("19, 20", f"Partitions, disjoint by {results.group_by}", "Cohort, Methods"),
        Item("22-25", "Model, software, starting weights and training", "Methods"),
        Item("26", "Choice of the tested weights", "Methods"),
        Item("28, 29", "Metrics and their uncertainty", "Methods"),
        Item("32, 37, 38", "Internal testing, with intervals", "Performance"),
        external and Item("33", "External testing", "Performance"),
        Item("35", "Numbers included and excluded", "Cohort"),
        has_traits and Item("36", "Characteristics of the patients, in part", "Cohort"),
        has_cases and Item("39", "Failure analysis, in part", gallery),
    ]
    return [item for item in items if item]
