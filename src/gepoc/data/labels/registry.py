"""Picks the source of labels that the settings ask for."""

from collections.abc import Sequence

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.labels import folders, masks, table
from gepoc.data.labels.source import LabelSource

# The first that applies is used.
SOURCES: tuple[type[LabelSource], ...] = (
    masks.MaskLabels,
    table.TableLabels,
    folders.FolderLabels,
)


def label_source(data: DataSettings, checks: Checks, traits: Sequence[str] = ()) -> LabelSource:
    return next(source for source in SOURCES if source.applies(data))(data, checks, traits)
