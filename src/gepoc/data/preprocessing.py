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


class Preprocessing(Settings):
    """All that turns a decoded slice into the model's input."""

    windows: tuple[Window, ...]
    size: int

    @classmethod
    def of(cls, data: DataSettings) -> Self:
        return cls(windows=data.window, size=data.size)

    @property
    def channels(self) -> int:
        return len(self.windows)


def preprocess(frame: Frame, settings: Preprocessing) -> np.ndarray:
    """uint16 (channels, size, size), from 0 to 65535 across each window."""
    result = np.empty((settings.channels, settings.size, settings.size), np.uint16)
    for channel, window in enumerate(settings.windows):
        if frame.units == Units.HOUNSFIELD:
            image = _apply(window, frame.pixels)
            background = _apply(window, np.array([AIR_HU], np.float32))[0]
        else:
            image, background = _picture_channel(frame.pixels, channel, settings.channels), 0
        result[channel] = np.rint(background)
        _fit_into(result[channel], image, frame.aspect)
    return result


def _apply(window: Window, hu: np.ndarray) -> np.ndarray:
    level, width = window
    image = hu - (level - width / 2)
    image *= WHITE / width
    return image.clip(0, WHITE, out=image)


def _picture_channel(pixels: np.ndarray, channel: int, channels: int) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels.astype(np.float32)
    if channels == 1:
        raise GepocError(
            "in colour, but the model takes one channel; make it grey, or give data.window three "
            "entries to use its red, green and blue"
        )
    return pixels[..., channel].astype(np.float32)


def _fit_into(square: np.ndarray, image: np.ndarray, aspect: float) -> None:
    """Centre the image at its true proportions."""
    size = len(square)
    extent = (image.shape[0] * aspect, image.shape[1])
    height, width = (max(1, round(size * side / max(extent))) for side in extent)
    resized = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = np.rint(np.asarray(resized))
