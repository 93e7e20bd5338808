"""Labels from class folders: each folder directly under the root is a class."""

from gepoc.config.data import DataSettings
from gepoc.data.files import Files
from gepoc.data.labels.source import Labelled, Labels, LabelSource, Unlabelled


class FolderLabels(LabelSource):
    @staticmethod
    def applies(data: DataSettings) -> bool:
        return data.labels is None

    def label(self, files: Files) -> Labels:
        return Labels(
            [
                Labelled(entry.path.partition("/")[0], entry.patient)
                if "/" in entry.path
                else Unlabelled("not in a class folder")
                for entry in files.entries
            ]
        )
