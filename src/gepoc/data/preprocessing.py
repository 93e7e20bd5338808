"""Turns a decoded slice into the model's input: window, resize, pad."""

import numpy as np
from PIL import Image

from gepoc.config.data import Preprocessing, Window
from gepoc.data.formats.reader import AIR_HU, WHITE, Frame
from gepoc.errors import GepocError


def preprocess(frame: Frame, settings: Preprocessing) -> np.ndarray:
    """uint16 (channels, size, size), from 0 to 65535 across each window."""
    result = np.empty((settings.channels, settings.size, settings.size), np.uint16)
    for channel, window in enumerate(settings.windows):
        if frame.in_hounsfield_units:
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
