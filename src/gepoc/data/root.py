"""The folder of the data, which is only ever read."""

from pathlib import Path

from gepoc.config.data import DataSettings
from gepoc.errors import GepocError


def data_root(data: DataSettings) -> Path:
    if data.root is None:
        raise GepocError("Give data.root, the folder that holds the images.")
    if not data.root.is_dir():
        raise GepocError(
            f"data.root: {data.root.absolute()} is not a folder. Give the folder of the images."
        )
    return data.root.resolve()


def check_outside_data(folder: Path, data: DataSettings) -> None:
    """Pictures written under the root would be read as data the next time."""
    if folder.resolve().is_relative_to(data_root(data)):
        raise GepocError(
            f"{folder} is inside data.root, where nothing is written. Choose another output_dir."
        )
