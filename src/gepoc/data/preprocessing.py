"""Turns a decoded slice into the model's input: window, resize, pad."""

from typing import Self

import numpy as np
from PIL import Image

from gepoc.config.base import Settings
from gepoc.config.data import DataSettings, Window
from gepoc.data.formats.reader import AIR_HU, WHITE, Frame, Units
from gepoc.errors import GepocError

# Raise it whenever decoding or preprocessing gives other inputs. It is part of a run's identity.
PREPROCESSING_VERSION = 2
# How far the channels of a grey picture may differ, from a tint or from compression.
GREY_TOLERANCE = 20 * WHITE // 255


class Preprocessing(Settings):
    """All that turns decoded slices into the model's input."""

    windows: tuple[Window, ...]
    size: int
    picture_offset: float | None = None
    by_scan: bool = False
    context: int = 0

    @classmethod
    def of(cls, data: DataSettings) -> Self:
        return cls(
            windows=data.window,
            size=data.size,
            picture_offset=data.picture_offset,
            by_scan=data.sample == "scan",
            context=data.context,
        )

    def with_picture_offset(self, offset: float | None) -> Self:
        return self if offset is None else self.model_copy(update={"picture_offset": offset})

    @property
    def channels(self) -> int:
        """Of one slice."""
        return len(self.windows)

    @property
    def input_channels(self) -> int:
        return 3 if self.context else self.channels

    @property
    def unit(self) -> str:
        return "scan" if self.by_scan else "slice"


def interpreted(frame: Frame, settings: Preprocessing) -> Frame:
    """A picture as the settings take it: as HU, or as one that came windowed."""
    if frame.units != Units.GREY:
        return frame
    pixels, offset = frame.pixels, settings.picture_offset
    if pixels.ndim == 3 and (settings.channels == 1 or offset is not None):
        if np.ptp(pixels, axis=2).max() > GREY_TOLERANCE:
            raise GepocError(
                "in colour, but the model takes one channel; make it grey, or give data.window "
                "three entries to use its red, green and blue"
            )
        pixels = np.median(pixels, axis=2).astype(pixels.dtype)
    if offset is not None:
        return Frame(pixels.astype(np.float32) - offset, Units.HOUNSFIELD, frame.aspect)
    if pixels.dtype != np.uint16:
        raise GepocError(
            "its signed or 32-bit values have no known scale; if they are HU, give "
            "data.picture_offset=0, or else the value that stands for 0 HU"
        )
    return frame._replace(pixels=pixels)


def preprocess(frame: Frame, settings: Preprocessing) -> np.ndarray:
    """uint16 (channels, size, size), from 0 to 65535 across each window."""
    result = np.empty((settings.channels, settings.size, settings.size), np.uint16)
    for channel, window in enumerate(settings.windows):
        if frame.units == Units.HOUNSFIELD:
            image = _apply(window, frame.pixels)
            background = _apply(window, np.array([AIR_HU], np.float32))[0]
        else:
            own = frame.pixels if frame.pixels.ndim == 2 else frame.pixels[..., channel]
            image, background = own.astype(np.float32), 0
        result[channel] = np.rint(background)
        _fit_into(result[channel], image, frame.aspect)
    return result


def _apply(window: Window, hu: np.ndarray) -> np.ndarray:
    level, width = window
    image = hu - (level - width / 2)
    image *= WHITE / width
    return image.clip(0, WHITE, out=image)


def _fit_into(square: np.ndarray, image: np.ndarray, aspect: float) -> None:
    """Centre the image at its true proportions."""
    size = len(square)
    extent = (image.shape[0] * aspect, image.shape[1])
    height, width = (max(1, round(size * side / max(extent))) for side in extent)
    resized = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = np.rint(np.asarray(resized))
