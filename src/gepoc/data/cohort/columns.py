"""The base of the stages' tables: their columns are named fields, and so can be type-checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """Every field is an array, and all are equally long. None stands for what is unknown."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: np.ndarray | list[int]) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def lists(self) -> dict[str, list[Any]]:
        return {name: column.tolist() for name, column in vars(self).items()}


def objects(values: Iterable[Any]) -> np.ndarray:
    """A column that holds these values as they are, be they text, tuples or None."""
    return np.fromiter(values, object)


def data_frame(**columns: np.ndarray) -> pd.DataFrame:
    # Text stays as objects: pandas' own strings may refuse a file name that is not valid Unicode.
    return pd.DataFrame({name: pd.Series(c, dtype=c.dtype) for name, c in columns.items()})
