"""Reads PNG, TIFF and JPEG at their full depth."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gepoc.data.formats.limits import MAX_SIDE, check_size
from gepoc.data.formats.reader import WHITE, Frame, Header, Place, Reader, Units
from gepoc.errors import GepocError

SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_BITS, TIFF_PHOTOMETRIC, WHITE_IS_ZERO = 258, 262, 0


class PictureReader(Reader):
    names, suffixes = ("PNG", "TIFF", "JPEG"), (".png", ".tif", ".tiff", ".jpg", ".jpeg")

    def recognises(self, start: bytes) -> bool:
        return start.startswith(SIGNATURES)

    def header(self, path: Path) -> Header:
        with _open(path) as image:
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_size(pages, image.height, image.width)
            kind = "JPEG" if image.format == "MPO" else str(image.format)
        digits = re.findall(r"\d{1,9}", path.stem)
        numbers = range(1, pages + 1) if pages > 1 else [int(digits[-1]) if digits else None]
        return Header(format=kind, units=Units.GREY, frames=tuple(map(Place, numbers)))

    def frames(self, path: Path, numbers: Sequence[int], offset: int) -> Iterator[Frame]:
        with _open(path) as image:
            for number in numbers:
                image.seek(number)
                check_size(1, image.height, image.width)
                pixels = _pixels(image, path, number)
                if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
                    pixels = pixels[..., 0]
                yield Frame(pixels, Units.GREY)


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=["PNG", "JPEG", "TIFF"])
    except Image.DecompressionBombError:
        raise GepocError(f"too large: the limit is {MAX_SIDE} pixels a side") from None


def _pixels(image: Image.Image, path: Path, frame: int) -> np.ndarray:
    tags = getattr(image, "tag_v2", {})
    if image.mode in ("I", "F"):
        return np.asarray(image).astype(np.float32)
    if image.mode.startswith("I;16"):
        pixels = np.asarray(image).astype(np.uint16)
        # Pillow inverts such a file at 8 bits only.
        return WHITE - pixels if tags.get(TIFF_PHOTOMETRIC) == WHITE_IS_ZERO else pixels
    if 16 in tags.get(TIFF_BITS, ()) or (
        image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))
    ):
        return _deep_colour(image, path, frame)
    upright = ImageOps.exif_transpose(image)
    return np.asarray(upright.convert("L" if image.mode == "L" else "RGB")) * np.uint16(257)


def _deep_colour(image: Image.Image, path: Path, frame: int) -> np.ndarray:
    """Pillow would cut 16-bit colour down to 8 bits."""
    import imagecodecs

    if image.format == "PNG":
        pixels = imagecodecs.png_decode(path.read_bytes())
    else:
        pixels = imagecodecs.tiff_decode(path.read_bytes(), index=frame)
    if pixels.shape[:2] != (image.height, image.width):  # stored plane by plane
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
