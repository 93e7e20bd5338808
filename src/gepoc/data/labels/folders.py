"""Labels from class folders: each folder directly under the root is a class."""

from gepoc.config.data import DataSettings
from gepoc.data.files import Files
from gepoc.data.formats.reader import UNREAD_VOLUME
from gepoc.data.labels.source import Labelled, Labels, LabelSource, Unlabelled


class FolderLabels(LabelSource):
    @staticmethod
    def applies(data: DataSettings) -> bool:
        return data.labels is None

    def label(self, files: Files) -> Labels:
        self._checks.problem(
            "These volumes may be patients, but their format is not read. Convert them to NIfTI, "
            "or move them out of the class folders:",
            _volumes_without_slices(files),
        )
        return Labels(
            [
                Labelled(entry.path.partition("/")[0], entry.patient)
                if "/" in entry.path
                else Unlabelled("not in a class folder")
                for entry in files.entries
            ]
        )


def _volumes_without_slices(files: Files) -> list[str]:
    """One in a patient's folder, beside or below the slices, is a mask or a copy of them."""
    volumes = [e.path for e in files.entries if e.reason == UNREAD_VOLUME and "/" in e.path]
    slices = (entry.path for entry in files.entries if not entry.reason) if volumes else ()
    filled = {tuple(path.split("/")[:2]) for path in slices}
    return [path for path in volumes if tuple(path.split("/")[:2]) not in filled]
