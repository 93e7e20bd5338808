"""Makes folds of a table with a row for each tested item, such as predictions.csv."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from gepoc.data.labels.classes import NO, YES, class_key
from gepoc.errors import GepocError
from gepoc.io.tables import column_key, find_column
from gepoc.stopping.items import FoldItems, split_into_folds


def fold_items(path: Path, rows: pd.DataFrame, patient: str | None) -> list[FoldItems]:
    """It has `probability`, of the label 1, or a `probability_CLASS` for each class."""
    named = {c: re.sub(r"^probability[\W_]?", "", c) for c in rows if c.startswith("probability")}
    classes = {class_key(name): number for number, name in enumerate(named.values())}
    if list(map(column_key, named.values())) in ([""], ["1"]):
        classes = dict.fromkeys(NO, 0) | dict.fromkeys(YES, 1)
    elif len(classes) < 2 or "" in classes:
        raise GepocError(
            f"{path} needs a column named probability, for labels of 0 and 1, or one for each "
            "class, such as probability_normal."
        )

    def checked(column: str, values: pd.Series, expected: str) -> np.ndarray:
        if len(wrong := rows[column][values.isna()]):
            raise GepocError(
                f"{path}, row {wrong.index[0]}: {column} is {wrong.iloc[0]!r}, not {expected}."
            )
        return values.to_numpy()

    def class_numbers(column: str) -> np.ndarray:
        expected = "0 or 1" if len(named) == 1 else f"one of {', '.join(named.values())}"
        return checked(column, rows[column].map(class_key).map(classes), expected)

    def probabilities(column: str) -> np.ndarray:
        values = pd.to_numeric(rows[column].str.replace(",", "."), errors="coerce")
        return checked(column, values.where(values.between(0, 1)), "a number from 0 to 1")

    prediction = find_column(rows, "prediction")
    labels, scores = class_numbers("label"), np.column_stack(list(map(probabilities, named)))
    called = class_numbers(prediction) if prediction else None
    try:
        return split_into_folds(
            labels, scores, rows["fold"], rows[patient] if patient else None, called
        )
    except GepocError as error:
        raise GepocError(f"{path}: {error}") from None
