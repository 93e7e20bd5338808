"""The reader of DICOM CT."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gepoc.data.formats import dicom_header, dicom_kinds, hounsfield
from gepoc.data.formats.reader import Frame, Grid, Header, Reader
from gepoc.errors import GepocError

# Without a preamble, DICOM starts with a tag of group 2 or 8, in either byte order.
FIRST_GROUPS = (b"\x02\0", b"\x08\0", b"\0\x08")


class DicomReader(Reader):
    names, suffixes = ("DICOM",), (".dcm", ".dicom", ".ima")

    def recognises(self, start: bytes) -> bool:
        return start[128:132] == b"DICM" or start.startswith(FIRST_GROUPS)

    def header(self, path: Path) -> Header:
        return dicom_header.read_header(path)

    def frames(self, path: Path, numbers: Sequence[int], offset: int) -> Iterator[Frame]:
        dataset = dicom_header.open_pixels(path, offset)
        dicom_header.check_decodable(dataset)
        return hounsfield.decode(dataset, numbers)

    def volume(self, path: Path) -> Iterator[Frame]:
        dataset, _ = dicom_header.open_dicom(path, pixels=True)
        reason = dicom_kinds.why_no_slice(dataset, dicom_header.place(dataset, 0)[0])
        if reason not in (None, dicom_kinds.LOCALIZER):
            raise GepocError(f"not a CT slice ({reason})")
        return hounsfield.decode(dataset, range(dicom_header.check_decodable(dataset)))

    def grids(self, path: Path) -> list[Grid]:
        dataset, _ = dicom_header.open_dicom(path, pixels=False)
        return [dicom_header.grid(dataset, n) for n in range(dicom_header.check_decodable(dataset))]
