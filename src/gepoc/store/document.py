"""The one way in and out of the store's JSON files."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gepoc.errors import GepocError
from gepoc.io.files import write_json
from gepoc.store.migrations import FORMAT_VERSION, migrate


class Unreadable(GepocError):
    """Unlike a file of a newer format, which is whole."""


class Stored(BaseModel):
    """Unknown keys are refused, so that nothing stored is dropped in silence."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Document(Stored):
    """A whole file, which carries the version of its format."""

    kind: ClassVar[str]  # by which migrations know it

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            version = content.pop("format_version", 1)
            if version <= FORMAT_VERSION:
                migrate(cls.kind, content, version)
                return cls.model_validate(content)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Unreadable(
                f"{path} is damaged, or was not written by gepoc ({_fault(error)})"
            ) from error
        raise GepocError(
            f"{path} has format version {version}, and this gepoc reads up to {FORMAT_VERSION}. "
            "Upgrade gepoc"
        )

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION} | self.model_dump(mode="json"))


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
