"""A pandas table as the labels. It becomes a file, which is read like any other."""

from collections.abc import Sequence

import pandas as pd

from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.io.array_cache import private_folder
from gepoc.io.files import digest
from gepoc.io.tables import write_csv


class LabelTable:
    """In the cache, under a name that follows from its cells, so that the same call resumes."""

    def __init__(self, labels: pd.DataFrame | pd.Series | None) -> None:
        self._table = None if labels is None else _plain(labels)

    def added_to(self, overrides: Sequence[str]) -> list[str]:
        for override in overrides:
            if not isinstance(override, str):
                raise GepocError(
                    f'give each override as a text of its own, as in "data.root=study", not a '
                    f"{type(override).__name__}. A table goes in labels="
                )
        if self._table is None:
            return list(overrides)
        if any(override.lstrip("+").startswith("data.labels=") for override in overrides):
            raise GepocError("give labels= or data.labels, not both")
        name = digest(self._table.to_csv(index=False))
        return [*overrides, f"data.labels=${{cache_dir}}/labels/{name}/labels.csv"]

    def write_for(self, config: Config) -> None:
        if self._table is not None and (path := config.data.labels):
            private_folder(path.parent)
            write_csv(path, self._table)


def _plain(labels: pd.DataFrame | pd.Series) -> pd.DataFrame:
    if not isinstance(labels, pd.DataFrame | pd.Series):
        raise GepocError(
            f"labels= takes a pandas table, not a {type(labels).__name__}. For a file, give "
            '"data.labels=FILE"'
        )
    table = labels.to_frame(labels.name or "label") if isinstance(labels, pd.Series) else labels
    if table.columns.nlevels > 1 or table.columns.has_duplicates:
        raise GepocError("labels: each column needs one name of its own")
    if named := [name for name in table.index.names if name and name not in table.columns]:
        table = table.reset_index(named)
    for name, cells in table.items():
        if cells.dtype == object and cells.map(pd.api.types.is_list_like).any():
            raise GepocError(f"labels: {name} holds lists. Give each a row, as `explode` does")
    # One missing cell makes floats of whole numbers, and patient 7 would become 7.0.
    return table.convert_dtypes()
