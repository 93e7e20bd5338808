"""A study's summary for the terminal."""

import textwrap

from gepoc.cli.tables import text_table
from gepoc.metrics.confusion import ACCURACY
from gepoc.report import ranking, wording
from gepoc.report.study_summary import StudySummary
from gepoc.results.comparison import Ranking

WIDTH = 100


def ranking_text(own: Ranking, verb: str = "ranks first") -> str:
    said = " ".join([ranking.verdict(own, verb), *ranking.notes(own)])
    return f"{text_table(*ranking.table(own))}\n\n{textwrap.fill(said, WIDTH)}"


def study_text(summary: StudySummary) -> str:
    parts = [text_table(*summary.table())]
    for own in summary.rankings:
        subject = f"{summary.subject(own)}:\n" if len(summary.rankings) > 1 else ""
        parts.append(
            subject + ranking_text(own, "wins the race" if summary.race else "ranks first")
        )
    if not summary.race and any(entry.results.holdout_sealed for entry in summary.entries):
        parts.append(wording.SEALED)
    if summary.rankings and any(entry.results.metric == ACCURACY.name for entry in summary.entries):
        parts.append(wording.MEAN_AND_POOLED)
    parts += summary.choice_warnings()
    return "\n\n".join(parts)
